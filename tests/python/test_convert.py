"""`convert`: to bitsandbytes' format, and into a file per rank."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from bitsandbytes import functional as bnb
from harness import (
    DATA,
    GEMMA,
    GREEDY,
    IMAGE,
    MOLMO,
    ROOT,
    as_lines,
    command,
    edit_json,
    from_lines,
    generate,
    only_line,
    report,
    shoal,
    synthesize,
)
from originals import dequantize
from references import assert_matches_upstream, awkward_molmo, requests_of
from safetensors.torch import load_file, save_file

# Rows of 72 and 100 values make blocks straddle them.
RAGGED = {"model_type": "llama", "hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 2}
RAGGED |= {"num_attention_heads": 3, "vocab_size": 300, "torch_dtype": "float16"}
SCORING = [{"input_ids": [2, 9, 250, 31, 77], "max_tokens": 4, "prompt_logprobs": True, **GREEDY}]
measures_memory = pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer has its own memory")


def convert(model, output, *flags):
    shoal("convert", "--model", model, "--output", output, *flags)
    return output


def tensors_of(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


@pytest.mark.parametrize("nested", [False, True], ids=["plain", "nested"])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_bitsandbytes_reads_what_it_would_have_written(tmp_path, kind, nested):
    source = synthesize(tmp_path, RAGGED | {"intermediate_size": 700})
    converted = tensors_of(
        convert(
            source,
            tmp_path / "out",
            "--quantize",
            kind,
            "--max-shard-size",
            "60KB",
            *nested * ["--double-quant"],
        )
    )
    quantized = 0
    for name, weight in tensors_of(source).items():
        state = {
            key.removeprefix(name + "."): tensor
            for key, tensor in converted.items()
            if key.startswith(name + ".")
        }
        if not state:
            assert torch.equal(converted[name], weight)
            continue
        quantized += 1
        ours = dequantize(converted[name], bnb.QuantState.from_dict(state, "cpu")).float()
        theirs = dequantize(
            *bnb.quantize_4bit(weight, blocksize=64, quant_type=kind, compress_statistics=nested)
        ).float()
        # Nested scales depend on the order in which their mean is summed.
        torch.testing.assert_close(ours, theirs, rtol=0.005 if nested else 0, atol=0)
    assert quantized == 2 * 7


@pytest.mark.parametrize("flags", [[], ["--double-quant"]], ids=str)
def test_transformers_loads_the_folder_and_agrees(tmp_path, flags):
    source = synthesize(
        tmp_path,
        RAGGED
        | {
            "hidden_size": 192,
            "intermediate_size": 256,
            "torch_dtype": "float32",
            "tie_word_embeddings": True,
        },
    )
    folder = convert(source, tmp_path / "out", "--quantize", "nf4", "--max-shard-size", "100KB", *flags)
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map="cpu", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    assert type(model.model.layers[0].mlp.up_proj).__name__ == "Linear4bit"
    ids = SCORING[0]["input_ids"]
    logprobs = (
        model.train()(torch.tensor([ids])).logits[0].log_softmax(-1).detach()
    )  # inference rounds to 16 bits
    [result] = generate(folder, SCORING)
    np.testing.assert_allclose(result["prompt_logprobs"], logprobs[range(4), ids[1:]], atol=1e-4)


def test_converting_equals_quantizing_at_load(tmp_path):
    expected = generate(GEMMA, SCORING, "--quantize", "fp4", tp=2)
    assert generate(convert(GEMMA, tmp_path / "whole", "--quantize", "fp4"), SCORING, tp=2) == expected
    assert (
        generate(convert(GEMMA, tmp_path / "split", "--quantize", "fp4", "--tp", 2), SCORING, tp=2)
        == expected
    )


def run_split(folder, family, ranks, *flags, **launch):
    flags = ["--model", folder, "--input", "-", "--precision", "f32", *flags]
    done = shoal("generate", *flags, ranks=ranks, stdin=as_lines(requests_of(family)), **launch)
    assert_matches_upstream(family, from_lines(done.stdout))


@pytest.mark.parametrize(
    ("family", "layout", "ranks"),
    [
        ("molmo", ["--tp", 2, "--pp", 2], 4),
        ("molmo", ["--tp", 1], 2),
        ("molmo", ["--tp", 3, "--cluster", ROOT / "configs/clusters/mixed-cards.toml"], 3),
        ("gemma3", ["--tp", 5], 5),
        ("gemma3", ["--pp", 3], 3),
    ],
)
def test_a_pre_split_checkpoint_gives_the_references_results(tmp_path, family, layout, ranks):
    run_split(convert(DATA / family / "model", tmp_path / "out", *layout), family, ranks)


def test_gpus_run_a_pre_split_checkpoint_too(tmp_path):
    run_split(
        convert(MOLMO, tmp_path / "out", "--tp", 2),
        "molmo",
        2,
        "--device",
        "cuda",
        program="shoal-cuda-emulated",
    )


def test_awkward_shapes_give_the_same_bits_pre_split(tmp_path):
    model = awkward_molmo(tmp_path)
    requests = [{"prompt": "Look.", "images": [str(IMAGE)], "max_tokens": 3, "top_logprobs": 3, **GREEDY}]
    split = convert(model, tmp_path / "out", "--tp", 3)
    assert generate(split, requests, tp=3, precision="fast") == generate(
        model, requests, tp=3, precision="fast"
    )


@pytest.fixture
def split(tmp_path):
    return convert(MOLMO, tmp_path / "split", "--tp", 3, "--pp", 2)


def test_plan_and_inspect_know_a_pre_split_checkpoint(split):
    (split / "rank-00001-of-00006.safetensors").unlink()
    found = report("inspect", "--model", split)["pre_split"]
    assert (found["tp"], found["pp"], len(found["present"])) == (3, 2, 5)
    ranks = report("plan", "--model", split)["ranks"]
    assert [rank["files"] for rank in ranks] == [[f"rank-0000{i}-of-00006.safetensors"] for i in range(6)]


def test_a_pre_split_checkpoint_that_does_not_fit_its_job_is_refused(split, tmp_path):
    def complaint(*words):
        return only_line(shoal(*words, "--model", split, exit_code=2).stderr)

    assert "needs 6 ranks or a multiple, but the job has 1" in complaint("generate", "--prompt", "Hi")
    assert "pre-split for --tp 3 --pp 2" in complaint("plan", "--tp", 2)
    assert "pre-split already" in complaint("convert", "--tp", 2, "--output", tmp_path / "again")
    first = split / "rank-00000-of-00006.safetensors"
    original = first.read_bytes()
    first.write_bytes((split / "rank-00001-of-00006.safetensors").read_bytes())
    assert "another conversion or rank" in complaint("inspect")
    first.write_bytes(original[:-9])
    assert "cut short" in complaint("inspect")
    first.write_bytes(original)
    edit_json(split / "config.json", embedding_size=400)
    assert "lacks " in complaint("inspect")
    edit_json(split / "shoal-split.json", format_version=4)
    assert "needs a newer Shoal" in complaint("inspect")


def test_what_cannot_be_converted_leaves_nothing(tmp_path):
    def complaint(model, *flags):
        log = shoal("convert", "--model", model, "--output", tmp_path / "new/out", *flags, exit_code=2).stderr
        assert not list(tmp_path.glob("new/*"))
        return log.splitlines()[-1]

    assert "needs --quantize, or a layout" in complaint(GEMMA)
    assert "4-bit already" in complaint(MOLMO, "--quantize", "nf4")
    source = synthesize(tmp_path, RAGGED)
    tensors = tensors_of(source)
    tensors["model.layers.1.mlp.up_proj.weight"][3, 3] = float("inf")
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "changed")
    (tmp_path / "changed").replace(source / "model.safetensors")
    assert "up_proj.weight holds NaN or infinity" in complaint(source, "--quantize", "nf4")


@pytest.mark.parametrize("flags", [["--quantize", "nf4"], ["--tp", 2]], ids=str)
def test_a_write_that_fails_leaves_nothing(tmp_path, flags):
    limited = ["sh", "-c", 'ulimit -f 400; exec "$@"', "sh"]
    log = shoal(
        "convert", "--model", GEMMA, *flags, "--output", tmp_path / "out", wrapper=limited, exit_code=2
    ).stderr
    assert "safetensors: cannot write: File too large" in log
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named(tmp_path):
    small = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=200k none {tmp_path} && exec "$@"',
        "sh",
    ]
    if subprocess.run([*small, "true"], capture_output=True).returncode != 0:
        pytest.skip("cannot mount a small disk")
    log = shoal(
        "convert", "--model", GEMMA, "--tp", 2, "--output", tmp_path / "out", wrapper=small, exit_code=2
    ).stderr
    assert "but the disk has 200.00 KiB free" in log


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its embedding has 524 MB, and each matrix of its MLP 134 MB."""
    config = RAGGED | {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 16384}
    model = synthesize(
        tmp_path_factory.mktemp("wide"),
        config | {"num_hidden_layers": 1, "vocab_size": 64000, "tie_word_embeddings": True},
    )
    yield model
    shutil.rmtree(model)


@measures_memory
@pytest.mark.parametrize(
    "flags", [["--quantize", "nf4", "--double-quant"], ["--quantize", "nf4", "--tp", 2]], ids=str
)
def test_no_tensor_is_held_whole(wide, tmp_path, flags):
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2][2])"
    done = shoal(
        "convert",
        "--model",
        wide,
        *flags,
        "--output",
        tmp_path / "out",
        wrapper=[sys.executable, "-c", measure],
    )
    assert int(done.stdout) * 1024 < 100e6  # its peak resident size
    shutil.rmtree(tmp_path / "out")


@measures_memory
def test_a_rank_copies_nothing_of_its_file(wide, tmp_path):
    split = convert(wide, tmp_path / "out", "--tp", 2)
    generate(split, SCORING, "--rank-stats", tmp_path / "stats.json", tp=2, precision="fast")
    for rank, file in zip(
        json.loads((tmp_path / "stats.json").read_text())["ranks"], sorted(split.glob("rank-*")), strict=True
    ):
        assert rank["anonymous_bytes"] < 0.1 * rank["planned_weight_bytes"]
        assert file.stat().st_size < 1.01 * rank["planned_weight_bytes"]
    shutil.rmtree(split)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_an_interrupted_conversion_leaves_nothing(wide, start, tmp_path, number):
    job = start(*command("convert", "--model", wide, "--quantize", "nf4", "--output", tmp_path / "new/out"))
    job.wait_until(lambda: list(tmp_path.glob("new/out.partial-*")))
    job.process.send_signal(number)
    job.ends_with(75)
    assert not list(tmp_path.glob("new/*"))
