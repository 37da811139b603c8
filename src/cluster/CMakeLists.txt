shoal_library(cluster
  SOURCES hardware.cpp job.cpp resources.cpp
  PUBLIC shoal_backend shoal_plan
  PRIVATE shoal_mpi)
