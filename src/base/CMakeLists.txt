shoal_library(base
  PUBLIC fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::SODIUM spdlog::spdlog)
target_include_directories(shoal_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")
# Written for the compiler to vectorise.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
