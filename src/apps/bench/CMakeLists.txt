shoal_library(bench
  PUBLIC shoal_engine
  PRIVATE shoal_eval)
