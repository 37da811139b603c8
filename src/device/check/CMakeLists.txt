shoal_library(check
  PUBLIC shoal_device
  PRIVATE shoal_cpu OpenMP::OpenMP_CXX)
