shoal_library(cluster SOURCES job.cpp resources.cpp PUBLIC shoal_comm shoal_plan PRIVATE shoal_mpi)
