shoal_library(core
  SOURCES error.cpp file.cpp json.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
