# A toolchain file for building on another kind of CPU, against Debian's arm64 packages unpacked in
# CMAKE_SYSROOT. scripts/test-neon.sh uses it.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CMAKE_SYSROOT)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

set(arm_libraries ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${arm_libraries}:${CMAKE_SYSROOT}/lib/aarch64-linux-gnu)
set(ENV{PKG_CONFIG_LIBDIR} ${arm_libraries}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})

# These would otherwise be found by asking the host's compiler wrappers.
set(MPI_SKIP_COMPILER_WRAPPER ON)
set(MPI_CXX_LIB_NAMES mpi CACHE STRING "")
set(MPI_mpi_LIBRARY ${arm_libraries}/openmpi/lib/libmpi.so CACHE FILEPATH "")
set(MPI_CXX_HEADER_DIR ${arm_libraries}/openmpi/include CACHE PATH "")
set(HDF5_ROOT ${arm_libraries}/hdf5/serial)
