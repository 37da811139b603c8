# For find_package(shoal). It defines the target shoal::shoal.
include(${CMAKE_CURRENT_LIST_DIR}/shoal-targets.cmake)
