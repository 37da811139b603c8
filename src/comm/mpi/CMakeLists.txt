shoal_library(mpi SOURCES world.cpp PUBLIC shoal_comm PRIVATE MPI::MPI_CXX)
