shoal_library(cluster
  SOURCES agreement.cpp beat.cpp cgroups.cpp drain.cpp hardware.cpp interfaces.cpp job.cpp
          launch_environment.cpp links.cpp monitor.cpp rank_names.cpp resources.cpp start_deadline.cpp
          work_clock.cpp
  PUBLIC shoal_backend shoal_plan
  PRIVATE shoal_mpi Boost::headers PkgConfig::SODIUM)
