shoal_library(checkpoint
  SOURCES bitsandbytes.cpp checkpoint.cpp hub.cpp inventory.cpp quantize.cpp safetensors.cpp
          safetensors_writer.cpp synthetic.cpp
  PUBLIC shoal_core)
# Written for the compiler to vectorise.
set_source_files_properties(quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)
