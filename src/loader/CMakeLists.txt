shoal_library(loader
  SOURCES loader.cpp read_ahead.cpp slicing.cpp window.cpp
  PUBLIC shoal_checkpoint shoal_device
  PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
