#!/usr/bin/env bash
# Builds Shoal for 64-bit ARM, with warnings as errors, and runs the CPU kernels' tests under QEMU.
# It needs Debian.
# Usage: scripts/test-neon.sh [GTEST_OPTION...]
# Example: scripts/test-neon.sh --gtest_filter='*Reproducibly*NEON*'
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

root=$cache/arm64

# Apt gets lists of its own, so that the host's packages stay as they are.
unpack_libraries() {
  local folder=$root/apt archive link
  rm -rf "$root"
  mkdir -p "$folder"/{lists,archives}/partial
  : >"$folder/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1
    -o Dir::State::lists="$folder/lists" -o Dir::State::status="$folder/status" -o Dir::Cache="$folder")
  "${apt[@]}" update || say "apt-get update failed; trying the lists as they are"
  "${apt[@]}" install -y --download-only --no-install-recommends libc6-dev "$@"
  for archive in "$folder"/archives/*.deb; do dpkg-deb --extract "$archive" "$root"; done
  rm -r "$folder"
  find "$root" -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfn "$root$(readlink "$link")" "$link"
  done
}

scripts/install-packages.sh build neon
mapfile -t libraries < <(scripts/install-packages.sh --list build tests | grep -E '^(lib|nlohmann)')
if [[ ! -e $root/unpacked.txt || $(<"$root/unpacked.txt") != "${libraries[*]}" ]]; then
  say "unpacking the arm64 libraries into $root"
  unpack_libraries "${libraries[@]}"
  echo "${libraries[*]}" >"$root/unpacked.txt"
fi
cmake --preset tests -B build-neon --toolchain "$PWD/cmake/Arm64.cmake" -DCMAKE_SYSROOT="$root" \
  -DSHOAL_CUDA=OFF -DSHOAL_WERROR=ON --log-level=WARNING
cmake --build build-neon --target device-test --parallel "$(nproc)"
RC_PARAMS=seed=1 qemu-aarch64 -L "$root" build-neon/bin/device-test --gtest_filter='*/Cpu*' "$@"
