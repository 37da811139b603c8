shoal_library(mpi PUBLIC shoal_collectives PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_include_directories(shoal_mpi SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
