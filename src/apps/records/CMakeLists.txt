shoal_library(records
  PUBLIC shoal_base
  PRIVATE shoal_text)
