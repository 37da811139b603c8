add_library(shoal_bandwidth STATIC bandwidth.cpp)
target_link_libraries(shoal_bandwidth PUBLIC shoal_core PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(shoal_bandwidth PRIVATE -O3)

add_executable(kernel-bench kernel_bench.cpp)
target_link_libraries(kernel-bench PRIVATE
  shoal_bandwidth shoal_cluster shoal_cpu shoal_test_support benchmark::benchmark)

add_library(shoal_bench STATIC figures.cpp requests.cpp)
target_link_libraries(shoal_bench PUBLIC shoal_engine)

add_executable(model-bench model_bench.cpp)
target_link_libraries(model-bench PRIVATE shoal_bandwidth shoal_bench)

add_executable(gpu-kernel-bench gpu_kernel_bench.cpp)
target_link_libraries(gpu-kernel-bench PRIVATE shoal_bench shoal_test_support)

add_executable(gpu-model-bench gpu_model_bench.cpp)
target_link_libraries(gpu-model-bench PRIVATE shoal_bench)
