"""Input past a limit is refused, and large input below it is read, both under caps on memory and CPU time."""

import io
import json
import os
import re
import resource
import struct
import zlib

import pytest
from harness import GEMMA, IMAGE, MOLMO, QWEN, as_lines, copy_of, shoal
from PIL import Image

# Far above what these take, and far below what unbounded or quadratic work would.
CAPS = ["prlimit", f"--data={1536 << 20}", "--cpu=30"]
MIB = 1 << 20


def run_capped(*words, exit_code):
    threads = [] if words[0] == "inspect" else ["--threads", 1, "--max-tokens", 1]
    done = shoal(*words, *threads, wrapper=CAPS, exit_code=exit_code)
    return done.stdout + done.stderr


def with_file(folder, name, contents, model=GEMMA):
    copy = copy_of(model, folder / "model")
    (copy / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return copy


def with_header(folder, header):
    shard = struct.pack("<Q", len(header)) + header.encode()
    return ["inspect", "--model", with_file(folder, "model.safetensors", shard)]


def with_template(folder, template):
    return ["generate", "--model", with_file(folder, "chat_template.jinja", template), "--prompt", "Hi"]


def with_requests(folder, text):
    (folder / "in.jsonl").write_text(text)
    return ["generate", "--model", GEMMA, "--input", folder / "in.jsonl"]


def with_data(folder, text):
    (folder / "data.csv").write_text(text)
    return ["eval", "--model", GEMMA, "--data", folder / "data.csv", "--output", folder / "out", "--limit", 1]


def with_flags(folder, text):
    (folder / "flags.toml").write_text(text)
    return ["inspect", "--model", GEMMA, "--config", folder / "flags.toml"]


def with_image(folder, contents):
    (folder / "picture").write_bytes(contents)
    return ["generate", "--model", MOLMO, "--prompt", "Hi", "--image", folder / "picture"]


def image(kind, side, **options):
    Image.new("RGB", (side, side), "teal").save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def claiming_to_be_huge(kind):
    small = image(kind, 77, lossless=True)
    if kind == "PNG":
        header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + small[24:29]
        return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    if kind == "WEBP":
        return small[:21] + struct.pack("<I", (1 << 28) - 1) + small[25:]
    side = ">H" if kind == "JPEG" else "<I"
    return small.replace(struct.pack(side, 77), struct.pack(side, 60_000))


def with_long_line(folder, make, start):
    """Of a sparse gigabyte."""
    words = make(folder, start)
    os.truncate(words[4], 1024 * MIB)
    return words


def with_long_header(folder):
    shard = (
        with_file(folder, "model.safetensors", struct.pack("<Q", 100_000_001) + b"{") / "model.safetensors"
    )
    os.truncate(shard, 200 * MIB)
    return ["inspect", "--model", shard.parent]


IMAGES = [str(file) for file in sorted(IMAGE.parent.glob("*.png"))[:2]]
LOOP = "{% for i in range(100000) %}"
PAST_A_LIMIT = {
    "header": (with_long_header, 2, "limits of 1 to 100000000"),
    "nested header": (lambda at: with_header(at, '{"a":' * MIB), 2, "nested more than 128"),
    "header's values": (
        lambda at: with_header(at, '{"a":[' + "{}," * 30 * MIB),
        2,
        "more than 10000000 values",
    ),
    "nested request": (lambda at: with_requests(at, '{"id":' + "[" * MIB), 1, "nested more than 128"),
    "request's values": (lambda at: with_requests(at, '{"id":[' + "[]," * 30 * MIB), 1, "more than 10000000"),
    "request's line": (lambda at: with_long_line(at, with_requests, '{"id":"'), 1, "limit of 256"),
    "array's element": (lambda at: with_long_line(at, with_requests, '[{"id":"'), 2, "limit of 256"),
    "table's row": (lambda at: with_long_line(at, with_data, 'id,prompt\n1,"'), 2, "limit of 256"),
    "table's cells": (lambda at: with_data(at, "id,prompt\n" + "," * 100 * MIB), 2, "limit of 16384"),
    "prompt": (lambda at: with_requests(at, as_lines([{"prompt": "a" * 100 * MIB}])), 1, "too long"),
    "message": (
        lambda at: with_requests(at, as_lines([{"prompt": "a", "system": "a b" * 20 * MIB}])),
        1,
        "too long",
    ),
    "images": (
        lambda at: [
            *with_requests(at, as_lines([{"prompt": "a", "images": IMAGES * 2000}])),
            "--model",
            MOLMO,
        ],
        1,
        "too long",
    ),
    "nested flags": (lambda at: with_flags(at, "a = " + "[" * MIB), 2, "nested"),
    "dotted flags": (lambda at: with_flags(at, "a." * MIB + "a = 1"), 2, "limit of 1000"),
    "endless flags": (lambda _: ["inspect", "--model", GEMMA, "--config", "/dev/zero"], 2, "zero bytes"),
    "long flags": (lambda at: with_flags(at, " " * 17 * MIB), 2, "limit of 16"),
    "nested tags": (lambda at: with_template(at, "{% if true %}" * 50_000), 2, "nests more than 48"),
    "nested brackets": (lambda at: with_template(at, "{{" + "(" * 500 + ")" * 500 + "}}"), 2, "more than 48"),
    "recursion": (
        lambda at: with_template(at, "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
        2,
        "nests",
    ),
    "steps": (lambda at: with_template(at, LOOP * 2 + "{% endfor %}" * 2), 2, "too many steps"),
    "template's text": (lambda at: with_template(at, "{{ 'a' * 10000 * 10000 }}"), 2, "limit of 64 MiB"),
} | {
    kind: (lambda at, kind=kind: with_image(at, claiming_to_be_huge(kind)), 2, "1 to 200000000 pixels")
    for kind in ("JPEG", "PNG", "WEBP", "TIFF")
}


@pytest.mark.parametrize(("make", "exit_code", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit(tmp_path, make, exit_code, cause):
    assert cause in run_capped(*make(tmp_path), exit_code=exit_code)
    for file in tmp_path.rglob("*.*"):  # pytest keeps its folders
        file.unlink()


def with_tensors(folder, count):
    model = copy_of(GEMMA, folder / "model")
    file = min(model.glob("*.safetensors"))
    contents = file.read_bytes()
    [length] = struct.unpack_from("<Q", contents)
    spare = {f"spare.{i}": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]} for i in range(count)}
    header = json.dumps(json.loads(contents[8 : 8 + length]) | spare).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header + contents[8 + length :])
    return ["inspect", "--model", model]


def with_turns(folder, thousands):
    loops = f"{{% for i in range({thousands}) %}}{{% for j in range(1000) %}}"
    return with_template(folder, loops + "{% endfor %}" * 2 + "Hi")


def with_pixels(kind):
    return lambda at, count: with_image(at, image(kind, int(count**0.5)))


def with_pages(folder, count):
    page = Image.new("RGB", (400, 400))
    page.save(folder / "scan.tif", save_all=True, append_images=[page] * (count - 1))
    return ["generate", "--model", MOLMO, "--prompt", "Hi", "--max-crops", 1, "--input", folder]


def keys(count):
    return {f"k{i}": 1 for i in range(count)}


# Each with a size that is large but usual.
BELOW_THE_LIMITS = {
    "tensors": (with_tensors, 20_000),
    "line": (lambda at, size: with_requests(at, as_lines([{"prompt": "Hi", "note": "a" * size}])), 10 * MIB),
    "id's keys": (lambda at, size: with_requests(at, as_lines([{"prompt": "Hi", "id": keys(size)}])), 50_000),
    "line's keys": (lambda at, size: with_requests(at, as_lines([{"prompt": "Hi", **keys(size)}])), 50_000),
    "item's keys": (
        lambda at, size: with_data(at, as_lines([{"prompt": "Hi", "id": keys(size), **keys(size)}])),
        20_000,
    ),
    "array": (lambda at, size: with_requests(at, json.dumps([{"input_ids": [2]}] * size)), 1000),
    "rows": (
        lambda at, size: with_data(at, "id,prompt\n" + "".join(f"{i},Hi\n" for i in range(size))),
        30_000,
    ),
    "cell": (lambda at, size: with_data(at, 'prompt,note\nHi,"' + 'a""\n' * size + '"'), 2 * MIB),
    "steps": (with_turns, 30),
    "JPEG": (with_pixels("JPEG"), 12_000_000),
    "PNG": (with_pixels("PNG"), 12_000_000),
    "pages": (with_pages, 40),
}


@pytest.mark.parametrize("name", BELOW_THE_LIMITS)
def test_ten_times_the_usual_size(tmp_path_factory, name):
    make, usual = BELOW_THE_LIMITS[name]
    for size in (usual, 10 * usual):
        words = make(tmp_path_factory.mktemp("large"), size)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert "error" not in run_capped(*words, exit_code=0)
        print(
            f"\n{name}, {size}: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.2f} s of CPU"
        )


@pytest.mark.parametrize("kind", ["as", "data"])
def test_the_plan_keeps_to_ulimit_and_advises_one_that_will_do(kind):
    words = ["generate", "--model", QWEN, "--prompt", "Hi", "--max-tokens", 1, "--threads", 2]
    shoal(*words, wrapper=["prlimit", f"--{kind}={600 * MIB}"])
    words += ["--max-model-len", 262144]
    log = shoal(*words, wrapper=["prlimit", f"--{kind}={600 * MIB}"], exit_code=2).stderr
    enough = int(re.search(r"`ulimit -[vd] (\d+)` .* would do", log)[1]) << 10
    assert enough < 8 << 30
    shoal(*words, wrapper=["prlimit", f"--{kind}={enough}"])
