shoal_library(layers
  SOURCES attention.cpp basic.cpp decoder.cpp device_step.cpp rotary.cpp specs.cpp vision_block.cpp workspace.cpp
  PUBLIC shoal_comm shoal_loader)
