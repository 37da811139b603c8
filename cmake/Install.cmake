# What `cmake --install` and CPack deliver. The folders' names are fixed, since the parts find each other by them
# wherever the prefix is moved.

include(CMakePackageConfigHelpers)

install(TARGETS shoal DESTINATION bin COMPONENT main)
install(TARGETS shoal_api EXPORT shoal
  LIBRARY DESTINATION lib COMPONENT main
  FILE_SET HEADERS DESTINATION include COMPONENT main)
if(TARGET shoal_cuda)
  install(TARGETS shoal_cuda DESTINATION lib COMPONENT cuda)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(EXPORT shoal NAMESPACE shoal:: FILE shoal-targets.cmake DESTINATION lib/cmake/shoal)
write_basic_package_version_file(shoal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/shoal-config.cmake ${PROJECT_BINARY_DIR}/shoal-config-version.cmake DESTINATION lib/cmake/shoal)

# share/shoal is laid out as the checkout is.
install(DIRECTORY configs examples launcher python DESTINATION share/shoal USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE PATTERN completion EXCLUDE)
install(PROGRAMS scripts/fetch-data.sh scripts/fetch-model.sh scripts/install-packages.sh scripts/prepare-data.py
  DESTINATION share/shoal/scripts)
install(FILES scripts/common.sh DESTINATION share/shoal/scripts)
install(FILES scripts/requirements/data.txt scripts/requirements/hub.txt DESTINATION share/shoal/scripts/requirements)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/shoal)
install(DIRECTORY docs DESTINATION share/doc/shoal)

install(FILES ${xgrammar_folder}/LICENSE ${xgrammar_folder}/NOTICE DESTINATION share/doc/shoal/xgrammar)
install(SCRIPT cmake/LinkPythonPackage.cmake)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
file(CREATE_LINK ../share/shoal/launcher/shoal-run ${PROJECT_BINARY_DIR}/links/shoal-run SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/links/shoal-run DESTINATION bin)
foreach(command shoal shoal-run)
  install(FILES launcher/completion/shoal.bash DESTINATION share/bash-completion/completions RENAME ${command})
endforeach()
install(FILES launcher/completion/_shoal DESTINATION share/zsh/vendor-completions)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Shoal developers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
# Unless it is told of a lone component, as without CUDA, CPack ignores its settings, dependencies included.
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME shoal)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The shoal program, its launcher, its library and its Python package, for CPUs.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS "ca-certificates, openmpi-bin, python3 (>= 3.9), python3-venv")
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/prerm)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "bash-completion, shoal-cuda")

# A package of its own, so that CPU nodes need no CUDA. Sites seldom have that from dpkg, so it is not required.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME shoal-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The GPU back end. It needs NVIDIA's driver, NCCL and cuBLAS ${CUDAToolkit_VERSION_MAJOR}.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "shoal (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_SUGGESTS libnccl2)
include(CPack)
