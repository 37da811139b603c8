shoal_library(runs
  PUBLIC shoal_models
  PRIVATE shoal_image shoal_text Threads::Threads)
