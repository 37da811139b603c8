shoal_library(image
  PUBLIC shoal_base
  PRIVATE PkgConfig::SODIUM PkgConfig::TURBOJPEG PkgConfig::WEBP PNG::PNG TIFF::TIFF)
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
