shoal_library(core
  SOURCES dtype.cpp error.cpp file.cpp json.cpp log.cpp matrix.cpp memory.cpp tensor_table.cpp units.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE spdlog::spdlog)
