# In dependency order.
add_subdirectory(records)
add_subdirectory(runs)
add_subdirectory(eval)
add_subdirectory(bench)
add_subdirectory(server)
add_subdirectory(library)
add_subdirectory(cli)
