if(NOT SHOAL_HAS_CUDA)
  return()
endif()

shoal_cuda_module(shoal_cuda)
target_include_directories(shoal_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(shoal_cuda PRIVATE CUDA::cudart_static CUDA::cublas CUDA::cublasLt ${NCCL_LIBRARY})
# CMake 3.25 drops CUDA_STANDARD 20 without a word. Kernels share constexpr code with the host.
set(nvcc_options -std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND nvcc_options --compress-mode=size)
endif()
# Source lines for the sanitizer and the profiler double the code, which a bundle has room for only once.
list(LENGTH CMAKE_CUDA_ARCHITECTURES architecture_count)
if(architecture_count EQUAL 1)
  list(APPEND nvcc_options -lineinfo)
endif()
if(SHOAL_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()

# These instructions exist in sm_90a alone, whatever the other kernels are compiled for.
add_library(shoal_hopper OBJECT ${SHOAL_HOPPER_SOURCES})
set_target_properties(shoal_hopper PROPERTIES CUDA_ARCHITECTURES OFF UNITY_BUILD OFF)
target_compile_options(shoal_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
target_include_directories(shoal_hopper PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(shoal_cuda PRIVATE shoal_hopper)

foreach(target shoal_cuda shoal_hopper)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED OFF)
  # clang-tidy cannot read nvcc's commands. It sees these sources in the tests' emulation.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
