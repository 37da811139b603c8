add_library(shoal_micro_bench STATIC micro_bench.cpp)
target_link_libraries(shoal_micro_bench PUBLIC shoal_cluster benchmark::benchmark)

add_executable(kernel-bench kernel_bench.cpp)
target_link_libraries(kernel-bench PRIVATE shoal_cpu shoal_micro_bench shoal_test_support)

foreach(name collective loader tokenizer)
  add_executable(${name}-bench ${name}_bench.cpp)
  target_link_libraries(${name}-bench PRIVATE shoal_engine shoal_micro_bench)
endforeach()

add_library(shoal_gpu_bench STATIC figures.cpp)
target_link_libraries(shoal_gpu_bench PUBLIC shoal_bench)

add_executable(gpu-kernel-bench gpu_kernel_bench.cpp)
target_link_libraries(gpu-kernel-bench PRIVATE shoal_gpu_bench shoal_test_support)

add_executable(gpu-model-bench gpu_model_bench.cpp)
target_link_libraries(gpu-model-bench PRIVATE shoal_gpu_bench)
