shoal_library(device PUBLIC shoal_base)

add_subdirectory(cpu)
add_subdirectory(check)
