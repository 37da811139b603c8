add_library(shoal_test_support STATIC support/backends.cpp support/files.cpp support/random_data.cpp)
target_include_directories(shoal_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shoal_test_support PUBLIC shoal_backends shoal_weights GTest::gtest GTest::gmock rapidcheck)
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS SHOAL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

add_subdirectory(emulation)

# Everything stays on this machine, whatever its cores and whoever the user.
set(test_environment
  RC_PARAMS=seed=1 SHOAL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader NCCL_SOCKET_IFNAME=lo)

function(shoal_add_test name label)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT "${test_environment}" TIMEOUT 1200
    PROCESSORS 2)
endfunction()

# Cases for a real GPU are a test of their own, so that CTest shows when they are skipped.
function(shoal_add_suite name has_gpu_cases)
  shoal_add_test(${name} unit ${ARGN} --gtest_filter=-*/Gpu*)
  if(has_gpu_cases)
    shoal_add_test(${name}-gpu gpu ${ARGN} --gtest_filter=*/Gpu*)
    set_tests_properties(${name}-gpu PROPERTIES SKIP_REGULAR_EXPRESSION "no GPU: ")
  endif()
endfunction()

# shoal_test(FOLDER [GPU] [RANKS counts...] SOURCES files... LIBRARIES targets...) makes the GoogleTest program
# FOLDER-test. With RANKS it also runs under mpirun, and brings its own main.
function(shoal_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GPU" "" "RANKS;SOURCES;LIBRARIES")
  list(TRANSFORM arg_SOURCES PREPEND ${name}/)
  add_executable(${name}-test ${arg_SOURCES})
  target_link_libraries(${name}-test PRIVATE shoal_test_support GTest::gtest_main ${arg_LIBRARIES})
  # Test bodies take three times as long to compile when optimised.
  target_compile_options(${name}-test PRIVATE -O0)
  if(arg_GPU)
    add_dependencies(${name}-test shoal-cuda-emulated shoal)  # for their CUDA libraries
  endif()
  shoal_add_suite(${name} ${arg_GPU} $<TARGET_FILE:${name}-test>)
  foreach(ranks IN LISTS arg_RANKS)
    shoal_add_suite(${name}-on-${ranks} ${arg_GPU} ${MPIEXEC_EXECUTABLE} -np ${ranks} $<TARGET_FILE:${name}-test>)
  endforeach()
endfunction()

shoal_test(base SOURCES base_test.cpp)
shoal_test(weights SOURCES files_test.cpp)
shoal_test(text SOURCES chat_template_test.cpp reply_test.cpp streaming_test.cpp tokenizer_test.cpp LIBRARIES shoal_text)
shoal_test(planner SOURCES plan_test.cpp LIBRARIES shoal_models shoal_placement)
shoal_test(cluster SOURCES cluster_test.cpp deadline_test.cpp LIBRARIES shoal_cluster)
shoal_test(device GPU SOURCES attention_test.cpp linear_test.cpp lora_test.cpp recurrence_test.cpp reproducible_test.cpp rig.cpp
  rows_test.cpp sampling_test.cpp self_check_test.cpp LIBRARIES shoal_check shoal_cpu)
shoal_test(collectives GPU RANKS 2 5 SOURCES collectives_test.cpp LIBRARIES shoal_cluster)
shoal_test(emulation SOURCES emulation_test.cpp LIBRARIES shoal_emulation)
target_include_directories(emulation-test BEFORE PRIVATE emulation/include)
shoal_test(loading SOURCES slicing_test.cpp LIBRARIES shoal_loading shoal_placement)
shoal_test(models SOURCES cogwam_test.cpp dry_run_test.cpp grid_test.cpp molmo_test.cpp otsl_test.cpp tables_test.cpp
  LIBRARIES shoal_models)
shoal_test(engine
  SOURCES bucket_test.cpp coordinator_test.cpp draft_scheduler_test.cpp options_test.cpp prompt_lookup_test.cpp
          completion_test.cpp scheduler_test.cpp step_times_test.cpp token_choice_test.cpp
  LIBRARIES shoal_cpu shoal_engine Boost::headers)
shoal_test(runs SOURCES journal_test.cpp LIBRARIES shoal_runs)
shoal_test(eval SOURCES dataset_test.cpp metric_test.cpp LIBRARIES shoal_eval)
shoal_test(server SOURCES guards_test.cpp outbox_test.cpp LIBRARIES shoal_server)
shoal_test(library RANKS 2 SOURCES engine_test.cpp LIBRARIES shoal::shoal MPI::MPI_CXX)

add_subdirectory(fuzz)

# The Python tests drive `shoal` and this program.
add_executable(text-probe text/probe.cpp)
target_link_libraries(text-probe PRIVATE shoal_text)
target_compile_options(text-probe PRIVATE -O0)

add_executable(reference-check references/reference_check.cpp)
target_link_libraries(reference-check PRIVATE shoal_weights)
target_compile_options(reference-check PRIVATE -O0)

file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
foreach(file IN LISTS python_tests)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  shoal_add_test(${name} python python3 -m pytest -q -s ${file})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# These mostly wait or use one core, so two run at once. Threads that spin must have the machine to themselves.
set(light_tests adapters changing_files chat checkpoint_forms commands compare convert cuda drain expert_placement experts
  generation_settings harmony install launcher layout limits lost_ranks machine_code molmo_7b_o nodes openai_batch pages phi3 placement
  prepare_data python_package references reproducible request_keys resume scoring_rules self_check serve serve_guards serve_harness serve_policy settings slurm stalls
  stored_formats stored_weights structured_output suites sweep task_flags template_parity text text_forms tokenizer_parity tokenizer_settings tool_calls
  transformers_parity vision_language vision_parity vllm_flags weight_formats)
set_tests_properties(${light_tests} PROPERTIES PROCESSORS 1)
set_property(TEST ${light_tests} APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
