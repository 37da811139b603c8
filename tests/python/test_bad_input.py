"""Bad input gives one message and exit code 2 on every rank. In a file, a bad request fails alone."""

import json
import os
import shutil
import subprocess

import pytest
from harness import (
    GEMMA,
    HOST,
    IMAGE,
    MOLMO,
    TIMEOUT,
    as_lines,
    command,
    edit_json,
    from_lines,
    generate,
    shoal,
)
from safetensors.numpy import load_file, save_file

RANKS = 3
SHARD = "model-00003-of-00004.safetensors"


def refusal(*arguments):
    """The message of a job that ends with 2 on all ranks."""
    done = shoal(*arguments, ranks=RANKS, wrapper=["sh", "-c", '"$@"; echo "exit $?"', "sh"])
    assert done.stdout == "exit 2\n" * RANKS
    [message] = [line for line in done.stderr.splitlines() if "error" in line]
    return message


def refusal_of(model, *flags):
    return refusal("generate", "--model", model, "--prompt", "Hi", *flags)


def change_tensor(model, name, change):
    file = model / json.loads((model / "model.safetensors.index.json").read_text())["weight_map"][name]
    tensors = load_file(file)
    tensors = {key: value.copy() for key, value in (tensors | {name: change(tensors[name])}).items()}
    save_file(tensors, file)
    return file


def test_a_missing_shard(molmo_copy):
    (molmo_copy / SHARD).unlink()
    assert f"{molmo_copy / SHARD}: this shard is missing" in refusal_of(molmo_copy)


@pytest.mark.parametrize("size", [0, 100, 300_000])
def test_a_cut_shard(molmo_copy, size):
    os.truncate(molmo_copy / SHARD, size)
    assert f"{molmo_copy / SHARD}: the file is cut short" in refusal_of(molmo_copy)


def test_damage_that_only_the_last_stage_reads(molmo_copy):
    state = "model.transformer.blocks.3.ff_out.weight.quant_state.bitsandbytes__nf4"
    file = change_tensor(molmo_copy, state, lambda text: text[:-1])
    assert f"rank 2 on {HOST}: {file}: {state}" in refusal_of(molmo_copy, "--pp", RANKS)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"model_type": "bert", "architectures": ["BertModel"]},
            "config.json: unknown architecture BertModel",
        ),
        ({"hidden_size": "wide"}, "config.json: hidden_size must be"),
        ({"hidden_size": 512}, "but config.json implies"),
        ({"num_hidden_layers": 5}, "blocks.4."),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq, which is not supported"),
    ],
)
def test_a_wrong_configuration(molmo_copy, changes, cause):
    edit_json(molmo_copy / "config.json", **changes)
    assert cause in refusal_of(molmo_copy)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tp", 2, "--pp", 2], "--tp 2 --pp 2 needs 4 ranks, but the job has 3"),
        (["--dp", 2], "--dp 2"),
        (["--image", "absent.jpg"], "absent.jpg: "),
        (["--image", MOLMO / "config.json"], "config.json: not a JPEG, PNG, WebP or TIFF"),
        (["--prompt", "word " * 5000], "the prompt is too long"),
        (["--image", IMAGE, "--max-model-len", 50], "lower --max-crops"),
        (["--prompt", os.fsdecode(b"caf\xe9")], "not valid UTF-8 at byte 3"),
        (["--temperature", "-1"], "temperature must be"),
        (["--max-tokens", "many"], "--max-tokens needs a whole number"),
        (["--colour"], "--colour"),
        (["--output", "/absent/out.txt"], "/absent/out.txt: "),
        (["--output", "/dev/full"], "No space left"),
        (["--model", "nobody/nothing"], "hf download nobody/nothing"),
        (["--model", GEMMA, "--image", IMAGE], "reads text only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_flag(flags, cause):
    assert cause in refusal_of(MOLMO, *flags)


def test_mpirun_passes_the_exit_code_on():
    assert "no such folder" in shoal("inspect", "--model", "absent", ranks=2, exit_code=2).stderr


def test_earlier_results_and_the_input_survive_a_refusal(tmp_path):
    file = tmp_path / "lines.jsonl"
    file.write_text('{"prompt": "Hi"}\n')
    assert "overwritten" in refusal("generate", "--model", MOLMO, "--input", file, "--output", file)
    refusal("generate", "--model", MOLMO, "--input", tmp_path / "absent", "--output", file)
    assert file.read_text() == '{"prompt": "Hi"}\n'


BAD_LINES = {
    "{not json": "column",
    "[1, 2]": "object",
    '{"prompt": 5}': "prompt must be",
    '{"text": "Hi"}': "exactly one of prompt, messages and input_ids",
    '{"prompt": "Hi", "input_ids": [1]}': "exactly one of",
    '{"input_ids": [1, 99999]}': "token 2 of the prompt has the id 99999",
    '{"prompt": "Hi", "images": ["absent.png"]}': "absent.png",
    '{"prompt": "Hi", "images": ["https://localhost/a.png"]}': "not downloaded",
    '{"prompt": "Hi", "top_p": 2}': "top_p must be from 0 to 1",
    '{"prompt": "Hi", "max_tokens": 0}': "max_tokens must be at least 1",
    '{"messages": [{"role": "robot", "content": "Hi"}]}': "no role 'robot'",
    json.dumps({"prompt": "word " * 5000}): "too long",
}


def test_a_bad_request_fails_alone(tmp_path):
    shutil.copy(IMAGE, tmp_path / "beside.png")
    good = json.dumps({"id": "good", "prompt": "Hi", "images": ["beside.png"]})
    source, sink = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(f"{bad}\n{good}\n" for bad in BAD_LINES))
    flags = ["--input", source, "--output", sink, "--max-tokens", 4, "--precision", "f32", "--pp", 2]
    shoal("generate", "--model", MOLMO, *flags, ranks=4, exit_code=1)
    results = from_lines(sink.read_text())
    for index, (result, cause) in enumerate(zip(results[::2], BAD_LINES.values(), strict=True)):
        assert result.keys() == {"id", "error"}
        assert result["error"].startswith(f"{source} line {2 * index + 1}: ")
        assert cause in result["error"]
    assert results[1::2] == [results[1]] * len(BAD_LINES)
    assert (results[1]["id"], len(results[1]["token_ids"])) == ("good", 4)


@pytest.mark.parametrize("precision", ["f32", "fast"])
def test_a_nan_fails_only_the_requests_that_meet_it(molmo_copy, precision):
    def spoil_token_7(table):
        table = table.copy()
        table[7] = float("nan")
        return table

    change_tensor(molmo_copy, "model.transformer.wte.embedding", spoil_token_7)
    requests = [{"input_ids": [7] * 20}, {"input_ids": [8]}] * 2
    flags = ["--max-tokens", 3, "--max-num-seqs", 1]
    results = generate(molmo_copy, requests, *flags, tp=2, precision=precision, exit_code=1)
    assert ["NaN" in result.get("error", "") for result in results] == [True, False] * 2


def test_a_pipe_gets_each_result_before_it_sends_the_next_request():
    arguments = command("generate", "--model", MOLMO, "--input", "-", "--max-tokens", 2, ranks=2)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        for name in "ab":
            job.stdin.write(as_lines([{"id": name, "prompt": "Hi"}]).encode())
            assert json.loads(job.stdout.readline())["id"] == name
        job.stdin.close()
        assert job.wait(TIMEOUT) == 0
