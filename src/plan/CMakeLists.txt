shoal_library(plan
  SOURCES cluster.cpp footprint.cpp placement.cpp plan.cpp speed.cpp stages.cpp
  PUBLIC shoal_core)
