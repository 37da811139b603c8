"""Checkpoints as downloads, copies and other tools leave them."""

import json
import os
import shutil
import struct
import zipfile

import numpy as np
import pytest
from harness import GEMMA, IMAGE, MOLMO, copy_of, edit_json, generate, shoal
from safetensors.numpy import load_file, save_file

INDEX = "model.safetensors.index.json"
SHARD = "model-00003-of-00004.safetensors"
REQUESTS = [{"prompt": "Hi", "images": [str(IMAGE)], "max_tokens": 3, "top_logprobs": 3}]
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123\n"


def as_in_the_hub_cache(model, cache):
    """Returns the snapshot, whose files are links to blobs."""
    repository = cache / "models--us--molmo"
    for folder in ("blobs", "refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("abc")
    for number, file in enumerate(model.iterdir()):
        shutil.copyfile(file, repository / f"blobs/{number}")
        (repository / "snapshots/abc" / file.name).symlink_to(f"../../blobs/{number}")
    return repository / "snapshots/abc"


def test_a_read_only_hub_cache(tmp_path, monkeypatch):
    as_in_the_hub_cache(MOLMO, tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    for path in tmp_path.rglob("*"):
        path.chmod(0o555)
    # Root ignores permissions unless it gives that up.
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert generate("us/molmo", REQUESTS, tp=2, wrapper=powerless) == generate(MOLMO, REQUESTS, tp=2)
    for path in tmp_path.rglob("*"):
        path.chmod(0o755)


@pytest.mark.parametrize("precision", ["f32", "fast"])
@pytest.mark.parametrize("tp", [1, 2])
def test_unaligned_tensors(molmo_copy, precision, tp):
    for number, file in enumerate(sorted(molmo_copy.glob("*.safetensors"))):
        contents = file.read_bytes()
        [length] = struct.unpack_from("<Q", contents)
        header = contents[8 : 8 + length] + b" " * [1, 2, 3, 7][number]
        file.write_bytes(struct.pack("<Q", len(header)) + header + contents[8 + length :])
    layout = {"tp": tp, "precision": precision}
    assert generate(molmo_copy, REQUESTS, **layout) == generate(MOLMO, REQUESTS, **layout)


def refusals(model, commands=("generate", "inspect")):
    """The message of each command."""
    flags = {"generate": ["--prompt", "Hi"], "inspect": []}
    runs = [shoal(verb, "--model", model, *flags[verb], exit_code=2) for verb in commands]
    return [[line for line in done.stderr.splitlines() if "error" in line] for done in runs]


def assert_refused(model, *parts, **options):
    for [message] in refusals(model, **options):
        assert all(str(part) in message for part in parts), message


@pytest.mark.parametrize(
    ("contents", "cause", "fix"),
    [
        (LFS_POINTER.encode(), "Git LFS pointer", "git lfs pull"),
        (b"", "cut short", "download or copy it again"),
        (bytes(1000), "not a safetensors file", "download or copy it again"),
        (b"<!DOCTYPE html><title>401</title>", "not a safetensors file", "download or copy it again"),
        (b"GGUF\3\0\0\0" + bytes(100), "GGUF is not supported", "--quantize nf4"),
        (b"PK\3\4" + bytes(100), "pickle weights", "safetensors"),
    ],
    ids=["LFS", "empty", "zeros", "HTML", "GGUF", "pickle"],
)
def test_a_shard_that_is_something_else(tmp_path, molmo_copy, contents, cause, fix):
    (molmo_copy / SHARD).write_bytes(contents)
    assert_refused(molmo_copy, molmo_copy / SHARD, cause, fix)
    single = copy_of(GEMMA, tmp_path / "single", "*.safetensors", INDEX) / "model.safetensors"
    single.write_bytes(contents)
    assert_refused(single.parent, single, cause, fix)


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", INDEX])
def test_other_files_that_git_lfs_did_not_fetch(molmo_copy, name):
    (molmo_copy / name).write_text(LFS_POINTER)
    assert_refused(molmo_copy, molmo_copy / name, "git lfs pull", commands=["generate"])


@pytest.mark.parametrize("name", ["config.json", SHARD])
def test_a_snapshot_without_its_blobs(tmp_path, name):
    link = as_in_the_hub_cache(MOLMO, tmp_path) / name
    link.resolve().unlink()
    assert_refused(link.parent, link, "links to ../../blobs/", "cp -L")


@pytest.mark.parametrize("place", [None, SHARD], ids=["left out", "misplaced"])
def test_an_index_that_disagrees_with_its_shards(molmo_copy, place):
    tensor = "model.transformer.wte.embedding"
    weight_map = json.loads((molmo_copy / INDEX).read_text())["weight_map"]
    assert weight_map.pop(tensor) != SHARD
    edit_json(molmo_copy / INDEX, weight_map=weight_map | ({tensor: place} if place else {}))
    assert_refused(molmo_copy, INDEX, tensor, "download the model again")


def test_tensors_that_overlap(tmp_path):
    model = copy_of(GEMMA, tmp_path / "model", "*.safetensors", INDEX)
    entry = {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}
    header = json.dumps({"a": entry, "b": entry}).encode()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    assert_refused(model, "model.safetensors: the bytes of a and b overlap")


@pytest.mark.parametrize("left_out", [[], ["*.json"]], ids=["with a configuration", "alone"])
def test_gguf_and_pickles(tmp_path, left_out):
    model = copy_of(GEMMA, tmp_path / "model", "*.safetensors", INDEX, *left_out)
    pickle, gguf = model / "pytorch_model-00001-of-00002.bin", model / "gemma-Q4_K_M.gguf"
    with zipfile.ZipFile(pickle, "w") as archive:
        archive.writestr("data.pkl", "")
    for given in (model, pickle):
        assert_refused(given, pickle, "pickle weights are not supported", "save_pretrained")
    pickle.unlink()
    gguf.write_bytes(b"GGUF\3\0\0\0")
    for given in (model, gguf):
        assert_refused(given, gguf, "GGUF is not supported", "--quantize nf4")


def test_a_pickle_beside_safetensors_does_no_harm(molmo_copy):
    (molmo_copy / "pytorch_model.bin").write_bytes(b"PK\3\4")
    assert generate(molmo_copy, REQUESTS) == generate(MOLMO, REQUESTS)


@pytest.mark.parametrize("method", ["hqq", "aqlm"])
def test_another_quantization(molmo_copy, method):
    edit_json(molmo_copy / "config.json", quantization_config={"quant_method": method, "bits": 4})
    assert_refused(molmo_copy, "config.json", f"{method}, which is not supported", "--quantize nf4")


def test_gptq_that_only_its_tensors_betray(tmp_path):
    model = copy_of(GEMMA, tmp_path / "model", "*.safetensors", INDEX)
    save_file({"model.layers.0.mlp.up_proj.qweight": np.zeros((2, 2), np.int32)}, model / "model.safetensors")
    assert_refused(model, model / "model.safetensors", "GPTQ or AWQ", "--quantize nf4")


def test_a_nan_is_an_error_and_never_empty_text(molmo_copy):
    tensor = "model.transformer.ln_f.weight"
    file = molmo_copy / json.loads((molmo_copy / INDEX).read_text())["weight_map"][tensor]
    tensors = {name: values.copy() for name, values in load_file(file).items()}
    tensors[tensor][0] = np.nan
    save_file(tensors, file)
    [result] = generate(molmo_copy, [{"id": "mine", "prompt": "Hi"}], exit_code=1)
    assert result.keys() == {"id", "error"} and result["id"] == "mine"
    assert "standard input line 1: the logits for token 1 of the completion are NaN" in result["error"]
    assert "NaN" in shoal("generate", "--model", molmo_copy, "--prompt", "Hi", exit_code=1).stderr
