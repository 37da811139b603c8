file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.cpp)
shoal_library(cpu
  FOLDERS simd
  PUBLIC shoal_device
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# Each includes itself once for every instruction set.
set_source_files_properties(${vector_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Register tiles are arrays of fixed-size vectors, which rules out SVE; those CPUs have NEON too. Later
# versions of Highway add kinds of AVX-512, for which the kernels would miss their own code.
target_compile_definitions(shoal_cpu PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
target_compile_options(shoal_cpu PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
if(SHOAL_SANITIZE)
  # Otherwise register tiles stay in memory, where each use is checked, and the suite takes hours.
  target_compile_options(shoal_cpu PRIVATE -O2 -fno-sanitize-address-use-after-scope -U_GLIBCXX_ASSERTIONS)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway's NEON target includes this extension, and GCC will not inline its vectors' constructors into
  # code without it. No kernel uses the instructions.
  set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
