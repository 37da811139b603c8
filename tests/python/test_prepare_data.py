"""scripts/prepare-data.py on Parquet files as the Hub has them."""

import functools
import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from evaluations import parrot, summary_in
from harness import IMAGE, MOLMO, ROOT, from_lines, shoal
from PIL import Image


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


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


class SmallHub(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, also as the data set org/name."""

    def send_head(self):
        if "/tree/" in self.path:
            names = [
                os.path.relpath(os.path.join(top, name), self.directory)
                for top, _, files in os.walk(self.directory)
                for name in files
            ]
            listing = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names])
            self.send_response(200)
            self.end_headers()
            return io.BytesIO(listing.encode())
        self.path = self.path.removeprefix("/datasets/org/name/resolve/main")
        return super().send_head()

    def end_headers(self):
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    (tmp_path / "hub").mkdir()
    handler = functools.partial(SmallHub, directory=str(tmp_path / "hub"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as made:
        threading.Thread(target=made.serve_forever).start()
        yield f"http://127.0.0.1:{made.server_port}"
        made.shutdown()


def test_a_split_from_the_hub(tmp_path, server):
    tiff = io.BytesIO()
    Image.open(IMAGE).save(tiff, "TIFF")
    images = [{"bytes": data, "path": "../x"} for data in (IMAGE.read_bytes(), tiff.getvalue())]
    row = {"question": "Qué?", "answers": ["a", "b"], "image": images[0], "size": float("nan")}
    write_parquet(tmp_path / "hub/Doc/validation-00000-of-00002.parquet", [row, row])
    write_parquet(tmp_path / "hub/Doc/validation-00001-of-00002.parquet", [row | {"image": images[1]}])
    write_parquet(tmp_path / "hub/Doc/test-00000-of-00001.parquet", [row | {"answers": ["", ""]}])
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
