shoal_library(comm SOURCES backoff.cpp solo.cpp PUBLIC shoal_core)

add_subdirectory(mpi)
