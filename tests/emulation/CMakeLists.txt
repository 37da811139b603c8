# The CUDA library's own sources, compiled as C++ against stand-ins. It needs no CUDA toolkit.

add_library(shoal_emulation STATIC
  barrier.cpp block.cpp corruption.cpp cublas.cpp instructions.cpp launch.cpp machine.cpp memory.cpp mesh.cpp nccl.cpp
  stream.cpp)
target_include_directories(shoal_emulation PUBLIC include ..)
target_link_libraries(shoal_emulation PUBLIC shoal_collectives PRIVATE Boost::context)
set_target_properties(shoal_emulation PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
# AddressSanitizer does not follow these fibers' stacks; guard pages take its place.
target_compile_options(shoal_emulation PUBLIC -fno-sanitize=address PRIVATE -fopenmp-simd)
# For kernels. A misaligned access stops one, as on a GPU.
target_compile_options(shoal_emulation INTERFACE
  -fsanitize=alignment -fsanitize-undefined-trap-on-error -fno-strict-aliasing -Wno-unknown-pragmas)
set_source_files_properties(instructions.cpp PROPERTIES COMPILE_OPTIONS -O3)

shoal_cuda_module(shoal_cuda_emulated)
# Ahead of src/, whose ptx.cuh and hopper_ptx.cuh this replaces.
target_include_directories(shoal_cuda_emulated BEFORE PRIVATE include)
target_link_libraries(shoal_cuda_emulated PRIVATE shoal_emulation)
set_target_properties(shoal_cuda_emulated PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_sources(shoal_cuda_emulated PRIVATE ${SHOAL_HOPPER_SOURCES})
set_source_files_properties(${SHOAL_KERNEL_SOURCES} ${SHOAL_HOPPER_SOURCES}
  PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(shoal-cuda-emulated select.cpp)
target_link_libraries(shoal-cuda-emulated PRIVATE shoal_cli)
add_dependencies(shoal-cuda-emulated shoal_cuda_emulated)
