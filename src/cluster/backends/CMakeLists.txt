shoal_library(backends
  PUBLIC shoal_collectives shoal_device
  PRIVATE shoal_cpu ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
