# Everything comes from the system; scripts/install-packages.sh names Debian's packages, and environment.yml
# conda-forge's.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(Boost 1.78 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(hwy REQUIRED)
find_package(Iconv REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(PMIX pmix)  # its header only; without it, late ranks cannot be named
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(TURBOJPEG REQUIRED IMPORTED_TARGET libturbojpeg)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(WEBP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
pkg_check_modules(XXHASH REQUIRED libxxhash)  # its header only
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)

if(SHOAL_TESTS)
  find_package(benchmark REQUIRED)
  find_package(Boost REQUIRED CONFIG COMPONENTS context)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
endif()
