shoal_test(text
  SOURCES chat_template_test.cpp streaming_test.cpp tokenizer_test.cpp
  LIBRARIES shoal_text)

# The parity tests in tests/python drive this program.
add_executable(text-probe probe.cpp)
target_link_libraries(text-probe PRIVATE shoal_text)
target_compile_options(text-probe PRIVATE -O0)
