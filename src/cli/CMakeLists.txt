add_executable(shoal
  arguments.cpp generate.cpp inspect.cpp line_reader.cpp main.cpp plan.cpp request_file.cpp synth.cpp
  synthetic_tokenizer.cpp table.cpp)
target_link_libraries(shoal PRIVATE shoal_engine CLI11::CLI11)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")
