#!/usr/bin/env bash
# Runs the tests of the AVX-512 and VNNI kernels on any x86 CPU, in a Linux that Bochs boots. It needs Debian.
# DEVICE_TEST is the program (default: build/bin/device-test), BOCHS_CPU the model (default: sapphire_rapids;
# arrow_lake has AVX-VNNI without AVX-512), and DEADLINE the most seconds (default: 3600).
# Usage: scripts/test-avx512.sh [GTEST_OPTION...]
# Example: scripts/test-avx512.sh --gtest_filter='*Linear*VNNI_fast'
program=${DEVICE_TEST:+$(realpath -m "$DEVICE_TEST")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

program=${program:-build/bin/device-test}
deadline=${DEADLINE:-3600}
root=$cache/bochs

# From Debian 13, since Debian 12's Bochs lacks AVX-VNNI. The host's packages stay as they are.
unpack_bochs_and_linux() {
  local folder=$root/apt archive linux
  rm -rf "$root"
  mkdir -p "$folder"/{lists,archives}/partial
  : >"$folder/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main" \
    >"$folder/sources.list"
  local options=(-o Dir::Etc::sourcelist="$folder/sources.list" -o Dir::Etc::sourceparts=- -o Debug::NoLocking=1
    -o Dir::State::lists="$folder/lists" -o Dir::State::status="$folder/status" -o Dir::Cache="$folder")
  apt-get -qq "${options[@]}" update
  apt-get -qq "${options[@]}" install -y --download-only --no-install-recommends bochs bochs-term bochsbios vgabios
  linux=$(apt-cache "${options[@]}" depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')
  (cd "$folder/archives" && apt-get -qq "${options[@]}" download "$linux")
  for archive in "$folder"/archives/*.deb; do dpkg-deb --extract "$archive" "$root"; done
  rm -r "$folder"
  mv "$root"/boot/vmlinuz-* "$root/linux"
}

# write_disc GTEST_OPTION...: the tests write to the second serial port, and their status to the third.
write_disc() {
  mkdir -p "$work"/{disc,files/{dev,proc,tmp}}
  cp "$program" "$work/files/device-test"
  cp /bin/busybox "$work/files"
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory "$work/files"
  cat >"$work/files/init" <<END
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /proc
/busybox stty -F /dev/ttyS1 115200 -opost
RC_PARAMS=seed=1 OMP_WAIT_POLICY=passive /device-test ${*@Q} >/dev/ttyS1 2>&1
echo -n \$? >/dev/ttyS2
/busybox reboot -f
END
  chmod +x "$work/files/init"
  (cd "$work/files" && find . | cpio --quiet --create --format newc) >"$work/disc/files"
  cp "$root/linux" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/disc"
  # Bochs advertises a part of AMX, which Linux cannot enable. A reboot is a triple fault, which ends Bochs.
  echo "default linux initrd=files console=ttyS0,115200 mitigations=off nokaslr cryptomgr.notests" \
    "acpi=off panic=-1 reboot=triple clearcpuid=amx_tile" >"$work/disc/isolinux.cfg"
  xorriso -report_about sorry -as mkisofs -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table \
    -o "$work/disc.iso" "$work/disc" 2>"$work/bochs.log"
}

[[ -x $program ]] || die "$program is missing; build it with scripts/build.sh --tests"
scripts/install-packages.sh avx512
if [[ ! -e $root/linux ]]; then
  say "unpacking Bochs and Linux into $root"
  unpack_bochs_and_linux
fi
work=$(mktemp -d)
trap 'jobs -pr | xargs --no-run-if-empty kill; rm -r "$work"' EXIT
write_disc --gtest_color=no --gtest_filter='*/Cpu_AVX512*:*/Cpu_*VNNI*' "$@"
cat >"$work/bochsrc" <<END
cpu: model=${BOCHS_CPU:-sapphire_rapids}, ips=100000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
romimage: file=$root/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$root/usr/share/vgabios/vgabios.bin
display_library: term
sound: driver=dummy
speaker: enabled=0
ata0-master: type=cdrom, path=$work/disc.iso, status=inserted
boot: cdrom
error: action=ignore
panic: action=fatal
com1: enabled=1, mode=file, dev=$work/linux.log
com2: enabled=1, mode=file, dev=$work/tests.log
com3: enabled=1, mode=file, dev=$work/status
END
touch "$work"/{linux.log,tests.log,status}
libraries=$root/usr/lib/x86_64-linux-gnu
TERM=vt100 LTDL_LIBRARY_PATH=$libraries/bochs/plugins timeout --kill-after 2 "$deadline" \
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$root/usr/bin/bochs-bin" -q -f "$work/bochsrc" \
  </dev/null >/dev/null 2>"$work/bochs.log" &
tail --lines +1 --follow --sleep-interval 0.2 --pid $! "$work/tests.log"

if [[ ! -s $work/status ]]; then
  [[ -s $work/tests.log ]] || tail --lines 20 "$work"/{linux,bochs}.log >&2
  die "the tests did not finish: the machine stopped, or the deadline of $deadline s passed"
fi
status=$(<"$work/status")
((status != 0)) || grep -q '^\[  PASSED  \] [1-9]' "$work/tests.log" || die "no test ran"
exit "$status"
