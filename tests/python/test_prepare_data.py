"""scripts/prepare-data.py on Parquet files as the Hub has them."""

import hashlib
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from benchmarks import hub_of, write_parquet
from evaluations import parrot, summary_in
from harness import IMAGE, MOLMO, ROOT, from_lines, shoal
from PIL import Image


def prepare(folder, *arguments, exit_code=0, **variables):
    words = [sys.executable, ROOT / "scripts/prepare-data.py", *arguments, "--output", folder / "set"]
    environment = os.environ | {"no_proxy": "127.0.0.1"} | variables
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == exit_code, done.stderr
    return done.stderr


def items_in(folder):
    return from_lines((folder / "set/data.jsonl").read_text())


def score(folder, task, said):
    files = ["--data", folder / "set/data.jsonl", "--output", folder / "out"]
    shoal(
        "eval",
        "--model",
        MOLMO,
        "--config",
        ROOT / f"configs/tasks/{task}.toml",
        *files,
        *parrot(folder, said),
    )
    return summary_in(folder)["metrics"]


@pytest.fixture
def server(tmp_path):
    with hub_of(tmp_path / "hub") as address:
        yield address


def test_a_split_from_the_hub(tmp_path, server):
    tiff = io.BytesIO()
    Image.open(IMAGE).save(tiff, "TIFF")
    images = [{"bytes": data, "path": "../x"} for data in (IMAGE.read_bytes(), tiff.getvalue())]
    row = {"question": "Qué?", "answers": ["a", "b"], "image": images[0], "size": float("nan")}
    write_parquet(tmp_path / "hub/org/name/Doc/validation-00000-of-00002.parquet", [row, row])
    write_parquet(
        tmp_path / "hub/org/name/Doc/validation-00001-of-00002.parquet", [row | {"image": images[1]}]
    )
    write_parquet(tmp_path / "hub/org/name/Doc/test-00000-of-00001.parquet", [row | {"answers": ["", ""]}])
    hub = {"HF_ENDPOINT": server, "HF_HUB_CACHE": str(tmp_path / "cache")}

    assert "one of: Doc/test, Doc/validation" in prepare(tmp_path, "org/name", exit_code=2, **hub)
    prepare(tmp_path, "org/name", "--split", "validation", **hub)
    items = items_in(tmp_path)
    assert [(it["question"], it["answers"], it["size"]) for it in items] == [("Qué?", ["a", "b"], None)] * 3
    assert len(os.listdir(tmp_path / "set/images")) == 2
    for item in items:
        assert np.array_equal(
            Image.open(tmp_path / "set" / item["images"][0]).convert("RGB"), Image.open(IMAGE)
        )
    assert score(tmp_path, "docvqa", "b") == {"anls": 1}
    prepare(tmp_path, tmp_path / "hub", "--split", "test")
    assert "answers" not in items_in(tmp_path)[0]


def test_answers_by_index(tmp_path):
    row = {"question": "Q", "options": ["1", "0"], "answer": "1", "image": {"bytes": IMAGE.read_bytes()}}
    write_parquet(tmp_path / "one.parquet", [row, row | {"answer": "-1"}])
    assert "one.parquet row 2: " in prepare(
        tmp_path, tmp_path / "one.parquet", "--answer-is-index", exit_code=2
    )
    prepare(tmp_path, tmp_path / "one.parquet", "--answer-is-index", "--limit", "1")
    assert score(tmp_path, "ai2d", "B") == {"multiple_choice": 1}


def test_linked_images_with_points_in_percent_and_masks_as_arrays(tmp_path, server):
    (tmp_path / "hub/a.png").write_bytes(IMAGE.read_bytes())
    mask = np.zeros(Image.open(IMAGE).size[::-1], bool)
    mask[:, :100] = True
    row = {
        "image_url": f"{server}/a.png",
        "image_sha256": hashlib.sha256(IMAGE.read_bytes()).hexdigest(),
        "label": "door",
        "points": [{"x": 10.0, "y": 100.0}],
        "masks": [mask.tolist()],
    }
    lost = [
        row | {"image_url": f"{server}/gone.png"},
        row | {"image_sha256": "0"},
        row | {"image_url": IMAGE.as_uri()},
    ]
    write_parquet(tmp_path / "one.parquet", [row, *lost])
    assert "left out 3" in prepare(
        tmp_path, tmp_path / "one.parquet", "--url-column", "image_url", "--percent-points"
    )
    assert items_in(tmp_path)[0]["points"] == [[21.3, 97]]
    assert score(tmp_path, "pointing", '<point x="40.0" y="50.0" alt="door">door</point>')["pointing"] == 1
