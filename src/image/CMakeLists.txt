shoal_library(image
  SOURCES formats.cpp image.cpp jpeg.cpp orientation.cpp patches.cpp png.cpp resample.cpp source.cpp tiff.cpp webp.cpp
  PUBLIC shoal_core
  PRIVATE PkgConfig::SODIUM PkgConfig::TURBOJPEG PkgConfig::WEBP PNG::PNG TIFF::TIFF)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
