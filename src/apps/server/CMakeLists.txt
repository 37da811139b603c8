shoal_library(server
  PUBLIC shoal_engine
  PRIVATE Boost::headers PkgConfig::SODIUM Threads::Threads)
# Templates make up most of this, and the time goes to system calls.
target_compile_options(shoal_server PRIVATE $<$<CONFIG:Release>:-O1> $<$<CONFIG:Debug>:-O0>)
