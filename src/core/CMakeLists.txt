shoal_library(core
  SOURCES digest.cpp dtype.cpp error.cpp file.cpp file_watch.cpp json.cpp log.cpp matrix.cpp memory.cpp stall.cpp
          statistics.cpp tensor_table.cpp text_file.cpp units.cpp version.cpp
  PUBLIC fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::SODIUM spdlog::spdlog)
target_include_directories(shoal_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")
# Written for the compiler to vectorise.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
