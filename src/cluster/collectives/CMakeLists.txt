add_library(shoal_collectives INTERFACE)
target_link_libraries(shoal_collectives INTERFACE shoal_device)

add_subdirectory(mpi)
