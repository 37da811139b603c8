add_library(shoal_bandwidth STATIC bandwidth.cpp)
target_link_libraries(shoal_bandwidth PUBLIC shoal_core PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(shoal_bandwidth PRIVATE -O3)

add_executable(kernel-bench kernel_bench.cpp)
target_link_libraries(kernel-bench PRIVATE
  shoal_bandwidth shoal_cluster shoal_cpu shoal_test_support benchmark::benchmark)

add_executable(model-bench model_bench.cpp)
target_link_libraries(model-bench PRIVATE shoal_bandwidth shoal_engine)
