cmake_minimum_required(VERSION 3.25)
project(shoal VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Distributed inference on Hugging Face checkpoints as downloaded")

option(SHOAL_TESTS "Build the tests and benchmarks" OFF)
option(SHOAL_CUDA "Build the CUDA back end, if nvcc and NCCL are found" ON)
option(SHOAL_WERROR "Treat compiler warnings as errors" OFF)
option(SHOAL_UNITY "Compile a folder's sources in batches, which halves a first build" ON)
option(SHOAL_FUZZ "Instrument for libFuzzer, which needs Clang" OFF)
set(SHOAL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)
include(cmake/XGrammar.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)
if(SHOAL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
