# With SHOAL_FUZZ these are libFuzzer's programs. Without it they only replay their seeds, as tests.

add_library(shoal_fuzz_entry OBJECT entry.cpp)
target_link_libraries(shoal_fuzz_entry PUBLIC shoal_base)
target_include_directories(shoal_fuzz_entry PUBLIC ..)
if(SHOAL_FUZZ)
  target_link_options(shoal_fuzz_entry INTERFACE -fsanitize=fuzzer)
else()
  target_sources(shoal_fuzz_entry PRIVATE replay.cpp)
  target_compile_options(shoal_fuzz_entry PUBLIC -O0)
endif()
add_custom_target(fuzzers)

# shoal_fuzzer(NAME [SOURCES files in src/...] LIBRARIES targets...) makes fuzz-NAME. Naming a few sources spares
# an instrumented build of all that their folder links to.
function(shoal_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
  add_executable(fuzz-${name} ${name}.cpp ${arg_SOURCES})
  target_link_libraries(fuzz-${name} PRIVATE shoal_fuzz_entry ${arg_LIBRARIES})
  add_dependencies(fuzzers fuzz-${name})
  if(NOT SHOAL_FUZZ)
    shoal_add_test(fuzz-${name} unit $<TARGET_FILE:fuzz-${name}> ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  endif()
endfunction()

shoal_fuzzer(heartbeat SOURCES cluster/beat.cpp LIBRARIES PkgConfig::SODIUM)
shoal_fuzzer(jinja LIBRARIES shoal_text)
shoal_fuzzer(journal SOURCES apps/runs/journal.cpp apps/runs/stored_journal.cpp apps/runs/lease.cpp apps/runs/origin.cpp cluster/cgroups.cpp cluster/resources.cpp
  LIBRARIES shoal_collectives shoal_image shoal_text)
shoal_fuzzer(message_pack SOURCES models/cogwam/message_pack.cpp LIBRARIES shoal_text)
shoal_fuzzer(quantization LIBRARIES shoal_weights)
shoal_fuzzer(safetensors LIBRARIES shoal_weights)
shoal_fuzzer(tables LIBRARIES shoal_records)
shoal_fuzzer(tokenizer LIBRARIES shoal_text)
