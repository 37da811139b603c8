# In dependency order: a folder links only to those before it.
add_subdirectory(core)
