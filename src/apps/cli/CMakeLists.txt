file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(shoal_cli OBJECT ${sources})
target_link_libraries(shoal_cli PUBLIC shoal_eval shoal_server shoal_bench PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)

# Optimising this under a sanitizer takes minutes.
target_compile_options(shoal_cli PRIVATE $<$<CONFIG:Debug>:-O0>)

add_executable(shoal)
target_link_libraries(shoal PRIVATE shoal_cli)
if(TARGET shoal_cuda)
  add_dependencies(shoal shoal_cuda)
endif()
# As in an installation, `shoal serve` finds the launcher beside it.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/launcher/shoal-run ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/shoal-run SYMBOLIC)
# It finds the tasks, the suites and the scripts as in an installation too.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/shoal)
foreach(folder configs scripts)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/shoal/${folder} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/shoal ${PROJECT_BINARY_DIR}/python/shoal SYMBOLIC)
