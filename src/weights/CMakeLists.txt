shoal_library(weights
  FOLDERS adapters formats
  PUBLIC shoal_device
  PRIVATE shoal_text OpenMP::OpenMP_CXX PkgConfig::YAML)
# Written for the compiler to vectorise.
set_source_files_properties(quantize.cpp formats/packed_array.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(loading)
