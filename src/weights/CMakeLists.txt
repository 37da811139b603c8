shoal_library(weights
  PUBLIC shoal_device
  PRIVATE OpenMP::OpenMP_CXX PkgConfig::YAML)
# Written for the compiler to vectorise.
set_source_files_properties(quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(loading)
