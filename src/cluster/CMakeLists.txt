shoal_library(cluster
  SOURCES agreement.cpp bandwidth.cpp beat.cpp cgroups.cpp drain.cpp hardware.cpp interfaces.cpp job.cpp
          launch_environment.cpp links.cpp monitor.cpp rank_names.cpp resources.cpp speeds.cpp
          start_deadline.cpp trace.cpp work_clock.cpp
  PUBLIC shoal_backend shoal_plan
  PRIVATE shoal_mpi Boost::headers OpenMP::OpenMP_CXX PkgConfig::SODIUM)
set_source_files_properties(bandwidth.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_UNITY_BUILD_INCLUSION ON)
