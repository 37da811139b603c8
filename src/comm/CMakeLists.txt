shoal_library(comm SOURCES backoff.cpp exit_deadline.cpp PUBLIC shoal_core Threads::Threads)
# The CUDA library holds a copy.
set_target_properties(shoal_comm PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_subdirectory(mpi)
