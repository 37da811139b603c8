# libshoal.so holds the whole engine, so a program needs none of our dependencies to build.
add_library(shoal_api SHARED engine.cpp)
add_library(shoal::shoal ALIAS shoal_api)
target_link_libraries(shoal_api PRIVATE shoal_runs)
target_compile_features(shoal_api PUBLIC cxx_std_20)
target_sources(shoal_api PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES
  ${PROJECT_SOURCE_DIR}/include/shoal/engine.h ${PROJECT_SOURCE_DIR}/include/shoal/error.h
  ${PROJECT_SOURCE_DIR}/include/shoal/options.h ${PROJECT_SOURCE_DIR}/include/shoal/precision.h
  ${PROJECT_SOURCE_DIR}/include/shoal/request.h)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(shoal_api PRIVATE LINKER:--version-script=${exports})
# A release may add fields to the public structs, so programs are compiled again for each.
set_target_properties(shoal_api PROPERTIES
  OUTPUT_NAME shoal EXPORT_NAME shoal LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
