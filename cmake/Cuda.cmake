# Finds CUDA and NCCL, which are optional, and says how the CUDA library is made of its sources.

set(SHOAL_HAS_CUDA OFF)
if(SHOAL_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # The last brings PTX too, which the driver compiles for newer cards.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90 CACHE STRING "GPUs to compile for")
  endif()
  # Debian 12's CMake fails without this target, whose library the later toolkits lack. Nothing links to it.
  if(CMAKE_VERSION VERSION_LESS 3.26 AND NOT TARGET CUDA::nvToolsExt)
    add_library(CUDA::nvToolsExt INTERFACE IMPORTED)
  endif()
  find_package(CUDAToolkit 12 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_ROOT ${NCCL_ROOT} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
    HINTS ENV NCCL_ROOT ${NCCL_ROOT} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublas)
    message(NOTICE "Building for CPUs only: no nvcc with cuBLAS, of CUDA 12 or later (set CUDAToolkit_ROOT)")
  elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    message(NOTICE "Building for CPUs only: there is nvcc, but no NCCL (set NCCL_ROOT)")
  else()
    if(NOT DEFINED ENV{CUDACXX})
      set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(SHOAL_HAS_CUDA ON)
      enable_language(CUDA)
      set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
    else()
      message(NOTICE "Building for CPUs only: $ENV{CUDACXX} does not work with this g++ (set CUDAHOSTCXX)")
      unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run asks again
    endif()
  endif()
endif()

set(SHOAL_KERNEL_SOURCES
  arrange_inputs convolution delta_rule elementwise expand flash_attention logits lora multiply_exactly multiply_experts
  multiply_few multiply_vector norm penalties plain_attention plain_experts rotary routing)
list(TRANSFORM SHOAL_KERNEL_SOURCES REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/\\0.cu")
set(SHOAL_HOPPER_SOURCES ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/multiply_many.cu)

# shoal_cuda_module(NAME) makes libNAME.so, which is opened at run time. The caller supplies CUDA, NCCL and Hopper's kernels.
function(shoal_cuda_module name)
  set(sources
    cluster/backends/cuda/cuda_backend cluster/collectives/nccl/nccl_communicator
    cluster/collectives/nccl/nccl_group device/cuda/blas
    device/cuda/cuda_device device/cuda/experts device/cuda/linear device/cuda/queue device/cuda/runtime
    device/cuda/staging device/cuda/stream device/cuda/tiling device/cuda/weight)
  list(TRANSFORM sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
  set(exports ${PROJECT_SOURCE_DIR}/src/cluster/backends/cuda/exports.map)
  add_library(${name} MODULE ${sources} ${SHOAL_KERNEL_SOURCES})
  set_source_files_properties(${SHOAL_KERNEL_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(${name} PRIVATE shoal_collectives shoal_device OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()
