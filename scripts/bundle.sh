#!/usr/bin/env bash
# Packs Shoal, its checks and Open MPI into an archive that runs wherever it is unpacked, with no network.
# The host supplies glibc, libstdc++, the NVIDIA driver, cuBLAS and NCCL.
# Usage: scripts/bundle.sh [--with-emulation] [ARCHIVE], by default build/shoal-bundle.tar.xz
# Example: scripts/bundle.sh /scratch/shoal.tar.xz
caller_folder=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# The archive travels with a copy of the tracked files, which may grow to 38 MB.
max_total_bytes=$((64 << 20))
max_archive_bytes=$((max_total_bytes - 38000000))
programs=(shoal collectives-test device-test gpu-kernel-bench gpu-model-bench reference-check)
modules=(libshoal_cuda.so)
if [[ ${1:-} == --with-emulation ]]; then
  modules+=(libshoal_cuda_emulated.so)
  shift
fi
[[ $# -le 1 && ${1:-} != -* ]] || die "usage: scripts/bundle.sh [--with-emulation] [ARCHIVE]"
archive=${1:-$PWD/build/shoal-bundle.tar.xz}
[[ $archive == /* ]] || archive=$caller_folder/$archive

scripts/install-packages.sh bundle
scripts/build.sh --tests >&2
[[ -e build/lib/libshoal_cuda.so ]] || die "this build has no CUDA library, which needs nvcc and NCCL"
scripts/write-references.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/shoal
mkdir -p "$bundle"/{bin,lib/openmpi,lib/pmix,share,bench,scripts,tests/data/full-size}

cp "${programs[@]/#/build/bin/}" "$bundle/bin"
cp "${modules[@]/#/build/lib/}" "$bundle/lib"
strip --strip-unneeded "$bundle"/bin/* "$bundle"/lib/*.so
cp -r scripts/gpu-check.sh scripts/gpu-check "$bundle/scripts"
cp scripts/run-bundled.sh "$bundle/run"
cp bench/bitsandbytes_peer.py "$bundle/bench"
# There is no room for the other families, which the check takes from a checkout.
cp -r tests/data/{molmo,gemma3} build/generated-references "$bundle/tests/data"
cp -r tests/data/full-size/molmo "$bundle/tests/data/full-size"
{
  build/bin/shoal --version
  git describe --always --dirty 2>/dev/null || true
  sed -n 's/^CMAKE_CUDA_ARCHITECTURES:[A-Z]*=/CUDA architectures: /p' build/CMakeCache.txt
} >"$bundle/VERSION"

# Open MPI in Debian's layout. GPU jobs use it only to start and to pass steps, so TCP is enough.
system=/usr/lib/$(g++ -print-multiarch)
cp -L /usr/bin/{mpirun,orted} "$bundle/bin"
cp -rL /usr/share/openmpi "$system/pmix2/share/pmix" "$bundle/share"
cp "$system"/openmpi/lib/openmpi3/mca_*.so "$bundle/lib/openmpi"
cp "$system"/pmix2/lib/pmix/*.so "$bundle/lib/pmix"
rm -f "$bundle"/lib/openmpi/*{ofi,openib,psm,ucx,uct}*
rm -f "$bundle"/lib/openmpi/mca_{atomic_,memheap_,scoll_,sshmem_,io_romio}* # OpenSHMEM and ROMIO, which Shoal never calls

from_host='/lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s|cublas|cublasLt|nccl)\.so'
ldd "$bundle"/bin/* "$bundle"/lib/*.so "$bundle"/lib/*/*.so | awk '/=> \//{print $3}' | sort -u |
  grep -vE "$from_host" | xargs cp -L -t "$bundle/lib"

# CMake ends a build's RUNPATH with an empty entry, which stands for the current folder. `run` needs none.
for file in "${programs[@]/#/$bundle/bin/}" "${modules[@]/#/$bundle/lib/}"; do
  echo "file(RPATH_REMOVE FILE [[$file]])"
done >"$scratch/remove-runpaths.cmake"
cmake -P "$scratch/remove-runpaths.cmake" >/dev/null
unsafe=$(readelf -d "$bundle"/bin/* "$bundle"/lib/*.so* "$bundle"/lib/*/*.so |
  awk '/^File: /{file = $2} /R(UN)?PATH.*(\[:|::|:\]|\[\])/{print file}')
[[ -z $unsafe ]] || die "these would look for libraries in the current folder: $unsafe"

# The programs share most of their code, which only a large dictionary finds.
XZ_OPT="--x86 --lzma2=dict=64MiB" tar -C "$scratch" --sort=name --owner=0 --group=0 -cJf "$scratch/archive" shoal
bytes=$(stat -c %s "$scratch/archive")
((bytes <= max_archive_bytes)) ||
  die "the archive has $bytes bytes, which is over $max_archive_bytes; build for fewer CUDA architectures"
if [[ -e .git ]]; then
  # A tracked file may have been deleted.
  tracked_bytes=$(git ls-files -z | { xargs -0 stat -c %s 2>/dev/null || true; } | awk '{sum += $1} END{print sum}')
  ((bytes + tracked_bytes <= max_total_bytes)) ||
    die "the archive ($bytes bytes) and the tracked files ($tracked_bytes) are over $max_total_bytes together"
fi
mv "$scratch/archive" "$archive"
say "wrote $archive ($((bytes / 1000000)).$((bytes / 100000 % 10)) MB); unpack it and run shoal/scripts/gpu-check.sh quick"
