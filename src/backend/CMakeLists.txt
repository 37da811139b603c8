shoal_library(backend
  SOURCES cpu_backend.cpp cuda_library.cpp
  PUBLIC shoal_comm shoal_device
  PRIVATE shoal_cpu ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
