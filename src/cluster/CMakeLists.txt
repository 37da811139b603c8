add_subdirectory(placement)
add_subdirectory(collectives)
add_subdirectory(backends)

shoal_library(cluster
  PUBLIC shoal_backends shoal_placement
  PRIVATE shoal_mpi Boost::headers OpenMP::OpenMP_CXX PkgConfig::SODIUM)
set_source_files_properties(bandwidth.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_UNITY_BUILD_INCLUSION ON)
