if(NOT SHOAL_HAS_CUDA)
  return()
endif()

shoal_cuda_module(shoal_cuda)
target_include_directories(shoal_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(shoal_cuda PRIVATE CUDA::cudart_static CUDA::cublas CUDA::cublasLt ${NCCL_LIBRARY})
# CMake 3.25 drops CUDA_STANDARD 20 without a word. Kernels share constexpr code with the host.
target_compile_options(shoal_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;\
-lineinfo;-Xfatbin=-compress-all;$<$<BOOL:${SHOAL_WERROR}>:--Werror=all-warnings>>")
set_target_properties(shoal_cuda PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED OFF)
# clang-tidy cannot read nvcc's commands. It sees these sources in the tests' emulation.
set_target_properties(shoal_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
