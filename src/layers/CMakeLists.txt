shoal_library(layers
  SOURCES attention.cpp basic.cpp decoder.cpp delta_rule.cpp device_step.cpp experts.cpp flow_block.cpp
          grid_encoder.cpp rotary.cpp specs.cpp vision_block.cpp workspace.cpp
  PUBLIC shoal_comm shoal_loader)
