add_library(shoal_device INTERFACE)
target_link_libraries(shoal_device INTERFACE shoal_core)

add_subdirectory(cpu)
