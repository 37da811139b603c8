#!/usr/bin/env bash
# Installs the Debian packages that are missing, as root or through sudo. With --list, it only names them all.
# Usage: scripts/install-packages.sh [--list] [build] [python] [tests] [browser] [cluster] [bundle] [fuzz] [neon] [avx512] [lint]
# Example: scripts/install-packages.sh build tests
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

declare -A packages=(
  [build]="g++ cmake dpkg-dev file ninja-build ccache pkg-config openmpi-bin libopenmpi-dev python3
           libboost1.81-dev libcli11-dev libfmt-dev libhdf5-dev libhwy-dev libpcre2-dev libpmix-dev libpng-dev
           libsentencepiece-dev libsodium-dev libspdlog-dev libtiff-dev libtomlplusplus-dev libturbojpeg0-dev
           libutf8proc-dev libwebp-dev libxxhash-dev libyaml-cpp-dev nlohmann-json3-dev zlib1g-dev"
  [python]="ca-certificates python3 python3-venv"
  [tests]="hdf5-tools libbenchmark-dev libboost-context1.81-dev libgmock-dev libgtest-dev librapidcheck-dev"
  [browser]="chromium chromium-driver"
  [cluster]="iproute2 munge slurm-client slurmctld slurmd"
  [bundle]="binutils xz-utils"
  [fuzz]="clang-19 libclang-rt-19-dev libomp-19-dev"
  [neon]="g++-aarch64-linux-gnu qemu-user"
  [avx512]="busybox-static cpio debian-archive-keyring isolinux syslinux-common xorriso"
  [lint]="clang-format-19 clang-tidy-19 git libomp-19-dev shellcheck"
)

lists_only=false
if [[ ${1:-} == --list ]]; then
  lists_only=true
  shift
fi

missing=()
for group in "${@:-build}"; do
  [[ -v packages[$group] ]] || die "no package group '$group'; there are: ${!packages[*]}"
  for package in ${packages[$group]}; do
    if $lists_only; then
      echo "$package"
    elif [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) != *ii* ]]; then
      missing+=("$package")
    fi
  done
done
((${#missing[@]} > 0)) || exit 0

if [[ $* == build && -e ${CONDA_PREFIX:-/absent}/include/hwy ]]; then
  say "using the packages of the conda environment $CONDA_PREFIX"
  exit 0
fi
if ! command -v apt-get >/dev/null; then
  say "no apt-get here, so assuming that the equivalents of these are installed: ${missing[*]}"
  exit 0
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  command -v sudo >/dev/null || die "no sudo here; use environment.yml (see docs/install.md), or ask for: apt-get install ${missing[*]}"
  as_root=(sudo "${as_root[@]}")
fi
say "installing ${missing[*]}"
# One broken third-party source fails the update, and need not stop the install.
"${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists as they are"
"${as_root[@]}" apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
