#!/usr/bin/env bash
# Writes to build/generated-references the tiny checkpoints and reference results that gpu-check.sh needs
# besides those in tests/data. It installs transformers and bitsandbytes, which compute them.
# Example: scripts/write-references.sh
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

(($# == 0)) || die "usage: scripts/write-references.sh"
folder=build/generated-references
sources=$(sha256sum tests/references/write_references.py tests/python/{originals,vision_language}.py \
  scripts/requirements/tests.txt)
[[ $sources != "$(cat "$folder/sources.txt" 2>/dev/null)" ]] || exit 0

scripts/install-packages.sh python
use_python_environment tests
# The folder gets its name only when it is complete, because the check runs whatever it holds.
rm -rf "$folder" "$folder.partial"
python3 tests/references/write_references.py "$folder.partial"
echo "$sources" >"$folder.partial/sources.txt"
mv "$folder.partial" "$folder"
