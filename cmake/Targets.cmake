# Compiler settings, and the one way to declare a folder of src/.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Only the kernels gain from -O3, and they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# libshoal.so and the CUDA library are made of the same objects as the program.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Installed programs keep finding a site's MPI and CUDA, or a conda environment's libraries.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

set(CMAKE_UNITY_BUILD ${SHOAL_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let clones in different folders share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# Stored scales and image sizes are defined by separately rounded products; kernels fuse explicitly.
set(cxx_options -ffp-contract=off -fno-semantic-interposition)
# A unity object is linked whole, and so would bring much that a program never calls.
list(APPEND cxx_options -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
list(APPEND cxx_options -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers)
if(SHOAL_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND cxx_options -Wno-subobject-linkage)  # it takes the batched sources for headers
endif()
if(SHOAL_WERROR)
  list(APPEND cxx_options -Werror)
endif()
if(SHOAL_SANITIZE)
  list(APPEND cxx_options -fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHOAL_SANITIZE})
endif()
if(SHOAL_FUZZ)
  list(APPEND cxx_options -fsanitize=fuzzer-no-link)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# shoal_library(NAME [FOLDERS subfolders...] [PUBLIC targets...] [PRIVATE targets...]) makes shoal_NAME of the
# sources in the current folder and in those subfolders.
function(shoal_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  add_library(shoal_${name} STATIC ${sources})
  target_include_directories(shoal_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shoal_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
