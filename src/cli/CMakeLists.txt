add_library(shoal_cli OBJECT
  arguments.cpp generate.cpp inspect.cpp line_reader.cpp main.cpp plan.cpp request_file.cpp synth.cpp
  synthetic_tokenizer.cpp table.cpp)
target_link_libraries(shoal_cli PUBLIC shoal_engine PRIVATE CLI11::CLI11)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

add_executable(shoal)
target_link_libraries(shoal PRIVATE shoal_cli)
if(TARGET shoal_cuda)
  add_dependencies(shoal shoal_cuda)
endif()
