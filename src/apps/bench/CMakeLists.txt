shoal_library(bench
  PUBLIC shoal_models
  PRIVATE shoal_eval)
