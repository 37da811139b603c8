shoal_library(comm SOURCES backoff.cpp exit_deadline.cpp PUBLIC shoal_core Threads::Threads)

add_subdirectory(mpi)
