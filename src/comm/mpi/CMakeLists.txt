shoal_library(mpi SOURCES roll_call.cpp world.cpp PUBLIC shoal_comm PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_include_directories(shoal_mpi SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
