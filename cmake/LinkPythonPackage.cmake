# Runs during the installation. It links share/shoal/python/shoal into the folder of the prefix where python3 looks
# for packages, as it does in /usr/local, ~/.local and an active environment. Elsewhere it takes Debian's folder.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
execute_process(COMMAND python3 -c "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep=';')"
  OUTPUT_VARIABLE searched OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(packages "${prefix}/lib/python3/dist-packages")
foreach(folder IN LISTS searched)
  string(FIND "${folder}" "${prefix}/lib" place)
  if(place EQUAL 0)
    set(packages "${folder}")
    break()
  endif()
endforeach()

file(RELATIVE_PATH target "${packages}" "${prefix}/share/shoal/python/shoal")
set(link "$ENV{DESTDIR}${packages}/shoal")
# A copy that pip has installed stays.
if(IS_SYMLINK "${link}" OR NOT EXISTS "${link}")
  message(STATUS "Installing: ${link}")
  file(MAKE_DIRECTORY "$ENV{DESTDIR}${packages}")
  file(CREATE_LINK "${target}" "${link}" SYMBOLIC)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${packages}/shoal")
endif()
