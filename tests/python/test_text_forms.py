"""Requests, data sets and configuration give the same result however an editor or a shell has saved them."""

import codecs
import json
import subprocess

import pytest
from evaluations import predictions_in
from harness import MOLMO, TIMEOUT, as_lines, command, from_lines, generate, shoal

REQUESTS = [{"id": 1, "prompt": 'é😀 "}]\\'}, {"id": None, "prompt": "b", "stop": ["x"]}]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)
FLAGS = ["--max-tokens", 2, "--precision", "f32"]
ENCODINGS = {
    "marked UTF-8": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "big-endian UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
}
LAYOUTS = {
    "Windows": LINES.replace("\n", "\r\n\r\n").rstrip(),
    "joined files": LINES.replace("\n", "\n\ufeff"),
    "an array": json.dumps(REQUESTS),
    "an indented array": "\n" + json.dumps(REQUESTS, indent=2),
    "jq": "\n".join(json.dumps(request, indent=2) for request in REQUESTS),
}
in_each_encoding = pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)


@pytest.fixture(scope="module")
def clean_results():
    return generate(MOLMO, REQUESTS, *FLAGS)


def answer(folder, contents, exit_code=0):
    source = folder / "mes requêtes.json"
    source.write_bytes(contents)
    return shoal("generate", "--model", MOLMO, "--input", source, *FLAGS, exit_code=exit_code)


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_of_requests(tmp_path, clean_results, text):
    assert from_lines(answer(tmp_path, text.encode()).stdout) == clean_results


@in_each_encoding
def test_encodings_of_requests(tmp_path, clean_results, encode):
    assert from_lines(answer(tmp_path, encode(LAYOUTS["Windows"])).stdout) == clean_results


def test_characters_may_straddle_reads(tmp_path):
    padded = [{"id": "x" * shift + "😀" * 40_000, "input_ids": [1]} for shift in (0, 1)]
    results = from_lines(answer(tmp_path, json.dumps(padded, ensure_ascii=False).encode("utf-16")).stdout)
    assert [result["id"] for result in results] == [request["id"] for request in padded]


def test_an_array_in_utf_16_through_a_pipe(clean_results):
    words = command("generate", "--model", MOLMO, "--input", "-", *FLAGS)
    done = subprocess.run(
        words, input=json.dumps(REQUESTS).encode("utf-16"), capture_output=True, timeout=TIMEOUT, check=True
    )
    assert from_lines(done.stdout.decode()) == clean_results


def test_a_broken_first_line_fails_alone(tmp_path, clean_results):
    results = from_lines(answer(tmp_path, f'[1, 2]\n{{"prompt": "a",\n{LINES}'.encode(), 1).stdout)
    assert ["error" in result for result in results] == [True, True, False, False]
    assert results[2] == clean_results[0]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b'[\n{"prompt": "a"},\n', " line 3: the array never closes"),
        (b'[{"prompt": "a"}\n{"prompt": "b"}]', " line 2: expected a comma"),
        (b'[{"prompt": "a"},\n"b"]', " line 2: expected an object"),
        (b'[{"prompt": "a"}]\n[]', " line 2: there is more after"),
        (LINES.encode("utf-16") + b"\x00\xd8a\x00", " line 3: is not valid UTF-16LE"),
        (LINES.encode("utf-16-le"), ": starts with zero bytes, as UTF-16 without a byte-order mark does"),
        (LINES.encode("utf-16")[:-1], " line 2: is not valid UTF-16LE"),
        (b"\x1f\x8b\x08\x00", ": is an archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", ": this is a Git LFS pointer"),
    ],
)
def test_an_ambiguous_file_is_refused_before_any_work(tmp_path, contents, cause):
    done = answer(tmp_path, contents, exit_code=2)
    assert "mes requêtes.json" + cause in done.stderr
    assert not done.stdout


def scored(folder, name, contents):
    data = folder / name
    data.write_bytes(contents)
    output = folder / f"run of {name}"
    shoal("eval", "--model", MOLMO, "--data", data, "--metric", "cer", "--output", output / "out", *FLAGS)
    return predictions_in(output)


@in_each_encoding
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, encode):
    items = [{"id": 1, "prompt": "Two\nlinés", "answer": 42}, {"id": 2, "prompt": 'a;"b"', "answer": "c"}]
    table = 'Quiz, 2026;;\r\n\r\n ID ;Prompt; Answer\r\n1;"Two\r\nlinés";42\r\n;;\r\n2;"a;""b""";c'
    clean = scored(tmp_path, "clean.jsonl", as_lines(items).encode())
    assert scored(tmp_path, "données 1.csv", encode(table)) == clean
    assert scored(tmp_path, "données 2.json", encode(json.dumps(items, indent=1))) == clean


@in_each_encoding
def test_configuration(tmp_path, molmo_copy, clean_results, encode):
    for file in molmo_copy.glob("*.json"):
        file.write_bytes(encode(file.read_text().replace("\n", "\r\n")))
    flags = tmp_path / "mes réglages.toml"
    flags.write_bytes(encode(f"# é\r\nmodel = '{molmo_copy}'\r\n\r\nmax_tokens = 2\r\nprecision = 'f32'"))
    assert (
        from_lines(shoal("generate", "--config", flags, "--input", "-", stdin=LINES).stdout) == clean_results
    )
