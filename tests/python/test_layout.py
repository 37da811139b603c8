"""scripts/check-layout.py passes the real tree, and finds each kind of fault in a copy."""

import shutil
import subprocess

import pytest
from harness import ROOT


def check(root):
    return subprocess.run([ROOT / "scripts/check-layout.py", root], capture_output=True, text=True)


def test_the_tree_keeps_its_shape():
    done = check(ROOT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("engine/scheduler.cpp", "bool is_cog_wam = false;", "names cogwam"),
        ("apps/cli/serve.cpp", "// As PaddleOCR asks.", "names paddle"),
        ("weights/hub.cpp", "int kMolmoCrops;", "names molmo"),
        ("apps/cli/act.cpp", '#include "models/cogwam/policy.h"', "names cogwam"),
        ("device/device.h", '#include "layers/step.h"', "lists that folder later"),
        ("engine/page_pool.cpp", '#include "engine/scheduler.h"', "an include cycle"),
        ("extra/more.h", "", "at most 10"),
    ],
)
def test_a_fault_is_found(tmp_path, file, line, complaint):
    changed = shutil.copytree(ROOT / "src", tmp_path / "src") / file
    changed.parent.mkdir(exist_ok=True)
    with changed.open("a") as source:
        print(line, file=source)
    done = check(tmp_path)
    assert done.returncode == 1
    assert complaint in done.stderr
