shoal_library(policy
  SOURCES cameras.cpp flow.cpp observation_json.cpp planner.cpp policy.cpp statistics.cpp
  PUBLIC shoal_engine)
