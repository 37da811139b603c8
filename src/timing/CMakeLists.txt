shoal_library(timing
  SOURCES result_files.cpp results.cpp round.cpp
  PUBLIC shoal_engine
  PRIVATE shoal_eval)
