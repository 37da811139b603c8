shoal_library(core
  SOURCES digest.cpp dtype.cpp error.cpp file.cpp json.cpp log.cpp matrix.cpp memory.cpp statistics.cpp tensor_table.cpp
          units.cpp version.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::SODIUM spdlog::spdlog)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")
# The CUDA library holds a copy.
set_target_properties(shoal_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(shoal_core PRIVATE -fno-semantic-interposition)
# Written for the compiler to vectorise.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
