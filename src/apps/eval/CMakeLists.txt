shoal_library(eval
  PUBLIC shoal_runs shoal_records
  PRIVATE shoal_image shoal_text HDF5::HDF5)
