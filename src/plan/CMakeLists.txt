shoal_library(plan SOURCES footprint.cpp plan.cpp stages.cpp PUBLIC shoal_core)
