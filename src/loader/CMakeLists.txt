shoal_library(loader
  SOURCES loader.cpp rank_file.cpp read_ahead.cpp slicing.cpp source.cpp window.cpp
  PUBLIC shoal_checkpoint shoal_device
  PRIVATE Threads::Threads)
