add_library(shoal_test_support STATIC support/files.cpp support/random_data.cpp)
target_include_directories(shoal_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shoal_test_support PUBLIC shoal_checkpoint GTest::gtest GTest::gmock rapidcheck)
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS SHOAL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# shoal_test(NAME SOURCES files... LIBRARIES targets...) makes the GoogleTest program NAME-test.
function(shoal_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}-test ${arg_SOURCES})
  target_link_libraries(${name}-test PRIVATE shoal_test_support GTest::gtest_main ${arg_LIBRARIES})
  # Test bodies take three times as long to compile when optimised.
  target_compile_options(${name}-test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}-test)
  set_tests_properties(${name} PROPERTIES LABELS unit ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 600)
endfunction()
