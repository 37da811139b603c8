# All that Shoal needs, from conda-forge, for those without root or without Debian. See docs/install.md.
name: shoal
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Leave this out to use your site's MPI.
  - openmpi>=4.1

  - cmake>=3.25
  # Every nvcc of CUDA 12 and 13 accepts version 12.
  - gcc_linux-64=12
  - gxx_linux-64=12
  - ninja
  - pkg-config

  - cli11
  - fmt<13
  - hdf5
  - libboost-devel>=1.78
  - libhwy
  - libjpeg-turbo
  - libpng
  - libsentencepiece
  - libsodium
  - libtiff>=4.5
  - libutf8proc
  - libwebp-base
  - nlohmann_json
  - pcre2
  - spdlog>=1.15
  - tomlplusplus
  - xxhash
  - yaml-cpp
  - zlib

  # For the launcher.
  - huggingface_hub>=1
  - python>=3.9
