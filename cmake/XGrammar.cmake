# XGrammar, which no distribution packages. Its source package is pinned by hash and built as a static library.

set(xgrammar_release xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_url
  https://files.pythonhosted.org/packages/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/${xgrammar_release}.tar.gz)
set(SHOAL_XGRAMMAR "$ENV{SHOAL_XGRAMMAR}" CACHE FILEPATH "A copy of ${xgrammar_release}.tar.gz, in place of a download")
set(xgrammar_folder ${PROJECT_BINARY_DIR}/${xgrammar_release})

function(mend_xgrammar file old new)
  file(READ ${xgrammar_folder}/cpp/${file} source)
  string(REPLACE "${old}" "${new}" mended "${source}")
  if(mended STREQUAL source)
    message(FATAL_ERROR "XGrammar's ${file} lacks: ${old}")
  endif()
  file(WRITE ${xgrammar_folder}/cpp/${file} "${mended}")
endfunction()

function(watch_xgrammar file function_head)
  mend_xgrammar(${file} "${function_head}" "${function_head} void NoteStep(); NoteStep();")
endfunction()

if(NOT ${xgrammar_folder}/unpacked IS_NEWER_THAN ${CMAKE_CURRENT_LIST_FILE} OR NOT EXISTS ${xgrammar_folder}/unpacked)
  set(archive ${SHOAL_XGRAMMAR})
  if(NOT archive)
    set(archive ${xgrammar_folder}.tar.gz)
    file(DOWNLOAD ${xgrammar_url} ${archive} TLS_VERIFY ON INACTIVITY_TIMEOUT 60 STATUS status)
    list(POP_FRONT status code)
    if(code)
      message(FATAL_ERROR "Cannot download ${xgrammar_url}: ${status}. "
        "Fetch it on another machine, and name the file with -DSHOAL_XGRAMMAR=FILE.")
    endif()
  endif()
  file(SHA256 ${archive} sha256)
  if(NOT sha256 STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${archive} is not ${xgrammar_release}.tar.gz: its SHA-256 should be ${xgrammar_sha256}")
  endif()
  set(parts cpp include 3rdparty/dlpack 3rdparty/picojson LICENSE NOTICE)
  list(TRANSFORM parts PREPEND ${xgrammar_release}/)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${PROJECT_BINARY_DIR} PATTERNS ${parts})
  # Each of these allowed tokens that a schema forbids. tests/python/test_structured_output.py shows whether they still do.
  # A string with minLength or maxLength could hold control characters.
  mend_xgrammar(json_schema_converter.cc
    [[AddCharacterClass({{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true)]]
    [[AddCharacterClass({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}, true)]])
  # Its automata for patterns let a(bc+)? match ac. Its grammars for them do not.
  mend_xgrammar(json_schema_converter.cc "can_use_fsm = !force_cfg_expansion" "can_use_fsm = false")
  # Looking ahead, it compared an ASCII character with only the low bytes of a range's ends.
  mend_xgrammar(earley_parser.cc "static_cast<uint8_t>(sub_sequence[i]) <= ch" "sub_sequence[i] <= ch")
  mend_xgrammar(earley_parser.cc "ch <= static_cast<uint8_t>(sub_sequence[i + 1])" "ch <= sub_sequence[i + 1]")
  # It wrote °C as \xb0C, and read that back as one character.
  mend_xgrammar(support/encoding.h "codepoint <= 0xFF ? 'x' : " "")
  mend_xgrammar(support/encoding.h "codepoint <= 0xFF ? 2 : " "")
  # It has no way to be interrupted, so its innermost loops report to an XGrammarWatch.
  watch_xgrammar(earley_parser.h "void Enqueue(const ParserState& state) {")
  watch_xgrammar(earley_parser.cc "Advance(const uint8_t ch, bool debug_print) {")
  watch_xgrammar(fsm.cc "  int AddState() {")
  watch_xgrammar(grammar_builder.cc "AddGrammarExpr(const GrammarExpr& grammar_expr) {")
  file(TOUCH ${xgrammar_folder}/unpacked)
endif()

# Its own CMakeLists.txt would force -O3, LTO and -Werror on it, and add to the installation.
file(GLOB sources ${xgrammar_folder}/cpp/*.cc ${xgrammar_folder}/cpp/support/*.cc)
file(GLOB call_styles ${xgrammar_folder}/cpp/converter_ext/*.cc)
add_library(xgrammar STATIC ${sources} ${call_styles})
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_folder}/include ${xgrammar_folder}/3rdparty/dlpack/include
  PRIVATE ${xgrammar_folder}/3rdparty/picojson)
# src/text/grammar/xgrammar_watch.cpp takes its errors and warnings.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1)
target_compile_options(xgrammar PRIVATE -w)
# Two batches, since the call styles repeat a name of the other sources.
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${call_styles} PROPERTIES UNITY_GROUP call_styles)
