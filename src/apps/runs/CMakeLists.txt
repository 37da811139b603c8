shoal_library(runs
  PUBLIC shoal_engine
  PRIVATE shoal_image shoal_text Threads::Threads)
