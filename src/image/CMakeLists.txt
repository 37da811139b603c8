shoal_library(image
  SOURCES image.cpp jpeg.cpp orientation.cpp patches.cpp png.cpp resample.cpp source.cpp
  PUBLIC shoal_core
  PRIVATE PkgConfig::SODIUM PkgConfig::TURBOJPEG PNG::PNG)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
