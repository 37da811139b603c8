add_library(shoal_cli OBJECT
  act.cpp arguments.cpp bench.cpp cluster_file.cpp command_flags.cpp config_file.cpp convert.cpp doctor.cpp eval.cpp
  flag_groups.cpp generate.cpp inspect.cpp main.cpp pending_folder.cpp plan.cpp plan_drawing.cpp rank_stats.cpp
  request_batch.cpp request_source.cpp result_file.cpp serve.cpp synth.cpp synthetic_tokenizer.cpp table.cpp
  toml_file.cpp)
target_link_libraries(shoal_cli PUBLIC shoal_eval shoal_server shoal_timing PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)

# Optimising this under a sanitizer takes minutes.
target_compile_options(shoal_cli PRIVATE $<$<CONFIG:Debug>:-O0>)

add_executable(shoal)
target_link_libraries(shoal PRIVATE shoal_cli)
if(TARGET shoal_cuda)
  add_dependencies(shoal shoal_cuda)
endif()
