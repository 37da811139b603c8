shoal_library(checkpoint
  SOURCES bitsandbytes.cpp bitsandbytes_writer.cpp checkpoint.cpp fingerprint.cpp hub.cpp inventory.cpp
          other_formats.cpp quantize.cpp safetensors.cpp safetensors_writer.cpp split_manifest.cpp synthetic.cpp
          tensor_list.cpp yaml.cpp
  PUBLIC shoal_core
  PRIVATE OpenMP::OpenMP_CXX PkgConfig::YAML)
# Written for the compiler to vectorise.
set_source_files_properties(quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)
