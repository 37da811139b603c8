"""`import shoal`."""

import os
import signal
import sys
import time

import pandas
import pytest
from evaluations import evaluate
from harness import BIN, IMAGE, QWEN, ROOT, generate
from jobs import marked_processes, wait_for
from PIL import Image, ImageOps
from servers import HELLO
from test_images import exif_with

import shoal
from shoal import LLM, SamplingParams, StructuredOutputsParams

SETTINGS = {"device": "cpu", "dtype": "float32", "threads": 1, "shoal": str(BIN / "shoal")}
GREEDY = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True)
AS_KEYS = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
ENDLESS = SamplingParams(n=128, max_tokens=2000, ignore_eos=True)


@pytest.fixture(scope="module")
def llm():
    with LLM(QWEN, tensor_parallel_size=2, trust_remote_code=True, **SETTINGS) as started:
        yield started


def test_results_are_those_of_generate(llm, capsys):
    requests = [{"prompt": f"Item {i}", "raw": True} for i in range(40)] + [
        {"input_ids": [2, 10]},
        {"messages": HELLO},
    ]
    expected = generate(QWEN, [it | AS_KEYS for it in requests], "--return-prompt-ids")
    outputs = llm.generate([*(it["prompt"] for it in requests[:40]), {"prompt_token_ids": [2, 10]}], GREEDY)
    assert "41 of 41 prompts" in capsys.readouterr().err
    outputs += llm.chat(HELLO, GREEDY, use_tqdm=False)
    assert not capsys.readouterr().err
    for output, line in zip(outputs, expected, strict=True):
        [sample] = output.outputs
        found = (output.prompt_token_ids, sample.text, sample.token_ids, sample.finish_reason)
        assert found == (line["prompt_token_ids"], line["text"], line["token_ids"], "length")
    assert outputs[3].prompt == "Item 3"


def test_samples_logprobs_and_constraints(llm):
    scored = SamplingParams(n=2, seed=1, max_tokens=3, ignore_eos=True, logprobs=2, prompt_logprobs=0)
    bound = SamplingParams(structured_outputs=StructuredOutputsParams(choice=["yes"]))
    first, second = llm.generate(["a b", "c"], [scored, bound])
    keys = {"n": 2, "seed": 1, "max_tokens": 3, "temperature": 1, "top_k": 0, "top_p": 1, "logprobs": 2}
    [line] = generate(
        QWEN, [{"prompt": "a b", "raw": True, "ignore_eos": True, "prompt_logprobs": True} | keys]
    )
    for sample, choice in zip(first.outputs, line["choices"], strict=True):
        assert sample.cumulative_logprob == pytest.approx(sum(choice["logprobs"]), abs=1e-3)
        best = [[token, it.rank] for token, it in sample.logprobs[0].items() if it.rank]
        assert sorted(best, key=lambda it: it[1]) == [
            [token, rank] for rank, (token, _) in enumerate(choice["top_logprobs"][0], 1)
        ]
    assert first.prompt_logprobs[0] is None
    scores = [
        it[token].logprob
        for it, token in zip(first.prompt_logprobs[1:], first.prompt_token_ids[1:], strict=True)
    ]
    assert scores == pytest.approx(line["prompt_logprobs"], abs=1e-3)
    assert second.outputs[0].text == "yes"


def test_images_in_every_form(llm):
    picture = Image.open(IMAGE)
    parts = [
        {"type": "image_url", "image_url": {"url": IMAGE.as_uri()}},
        {"type": "image_pil", "image_pil": picture},
        {"type": "image", "image": IMAGE},
        {"type": "image", "path": str(IMAGE)},
    ]
    chats = [[{"role": "user", "content": [part, {"type": "text", "text": "Hi"}]}] for part in parts]
    chats.append([{"role": "user", "content": "Hi", "images": [IMAGE.read_bytes()]}])
    asking = {"prompt": "Hi", "images": [str(IMAGE)]} | AS_KEYS
    chatted, raw = generate(QWEN, [asking, asking | {"raw": True}])
    assert [it.outputs[0].token_ids for it in llm.chat(chats, GREEDY)] == [chatted["token_ids"]] * len(chats)
    [output] = llm.generate({"prompt": "Hi", "multi_modal_data": {"image": picture}}, GREEDY)
    assert output.outputs[0].token_ids == raw["token_ids"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_an_opened_photo_is_turned_as_its_file_is(llm, tmp_path, suffix):
    path = tmp_path / f"sideways.{suffix}"
    Image.open(IMAGE).convert("RGB").save(path, exif=exif_with(6))
    images = [path, Image.open(path), ImageOps.exif_transpose(Image.open(path)), IMAGE]
    prompts = [{"prompt": "Hi", "multi_modal_data": {"image": it}} for it in images]
    outputs = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=1, logprobs=0))
    *same, unturned = (it.outputs[0].cumulative_logprob for it in outputs)
    assert same == pytest.approx([same[0]] * 3, abs=1e-4)
    assert unturned != pytest.approx(same[0], abs=1e-3)


def test_a_stream_adds_up_and_can_be_left(llm):
    [whole] = llm.chat(HELLO, GREEDY)[0].outputs
    steps = list(llm.stream(HELLO, GREEDY))
    assert [it.finished for it in steps] == [False] * 6 + [True]
    assert "".join(it.outputs[0].text for it in steps) == whole.text
    assert steps[-1].outputs[0].finish_reason == "length"
    for _ in llm.stream("Hi", ENDLESS):
        break
    assert llm.chat(HELLO, GREEDY)[0].outputs == [whole]


def test_errors_are_shoals_own_and_cost_no_other_result(llm, tmp_path):
    (tmp_path / "bad.png").write_text("no image")
    prompts = [
        {"prompt": "Hi", "images": [it]} for it in (IMAGE, tmp_path / "bad.png", tmp_path / "absent.png")
    ]
    with pytest.raises(shoal.InputError, match=r"prompt 1: .*bad\.png: .*1 of 3 have results") as raised:
        llm.generate(prompts, GREEDY)
    assert [it is not None for it in raised.value.outputs] == [True, False, False]
    with pytest.raises(ValueError, match="temperature must be from 0"):
        llm.generate("Hi", SamplingParams(temperature=-1))
    with pytest.raises(shoal.InputError, match="list of messages"):
        llm.chat("Hi")
    with pytest.raises(shoal.InputError, match="did you mean --max-model-len"):
        LLM(QWEN, max_model_length=9, **SETTINGS)
    with pytest.raises(shoal.InputError, match="config.json"):
        LLM(tmp_path, tensor_parallel_size=2, **SETTINGS)


SCRIPT = f"""
import sys, shoal
llm = shoal.LLM({str(QWEN)!r}, tensor_parallel_size=2, **{SETTINGS!r})
print("loaded", flush=True)
for command in sys.stdin:
    try:
        if command == "endless\\n":
            for _ in llm.stream("Hi"):
                break
            print("begun", flush=True)
            llm.generate(["Hi"] * 50, shoal.{ENDLESS!r})
        print("answer", len(llm.generate("Hi", shoal.{GREEDY!r})[0].outputs[0].token_ids), flush=True)
    except (KeyboardInterrupt, shoal.JobError) as error:
        print(repr(error), flush=True)
"""


@pytest.fixture
def python(start):
    """A Python in a process group of its own, as at a terminal, that has loaded a model."""
    job = start(
        "setsid",
        sys.executable,
        "-c",
        SCRIPT,
        environment=os.environ | {"PYTHONPATH": str(BIN.parent / "python")},
    )
    job.wait_until(lambda: "loaded" in job.output)
    assert len(job.ranks()) == 2
    return job


def tell(job, command, reply):
    job.process.stdin.write(command.encode() + b"\n")
    job.process.stdin.flush()
    job.wait_until(lambda: reply in job.output)


def test_ctrl_c_cancels_the_call_and_keeps_the_model(python):
    ranks = python.ranks()
    tell(python, "endless", "begun")
    time.sleep(0.5)
    os.killpg(python.process.pid, signal.SIGINT)
    python.wait_until(lambda: "KeyboardInterrupt" in python.output)
    tell(python, "short", "answer 6")
    assert python.ranks() == ranks
    python.finish()
    assert not marked_processes(python.mark)


def test_killing_python_leaves_nothing_behind(python):
    tell(python, "endless", "begun")
    python.process.kill()
    wait_for(lambda: not marked_processes(python.mark))


def test_a_lost_rank_raises(python):
    tell(python, "endless", "begun")
    os.kill(python.ranks()[1], signal.SIGKILL)
    python.wait_until(lambda: "JobError" in python.output)
    assert "rank 1" in python.output
    python.finish()


def test_load_results(tmp_path):
    items = [{"id": f"q{i}", "prompt": "Hi\u2028", "answer": "a", "task": "mine\u2028"} for i in range(3)]
    _, predictions = evaluate(tmp_path, QWEN, items, "exact_match", "--max-tokens", 2)
    table = pandas.DataFrame(shoal.load_results(tmp_path / "out"))
    assert table["text"].tolist() == [it["text"] for it in predictions]
    assert table["completion_tokens"].tolist() == [it["usage"]["completion_tokens"] for it in predictions]
    assert shoal.load_results(tmp_path / "out/predictions.jsonl") == shoal.load_results(tmp_path / "out")
    assert [(it["task"], it["input_task"]) for it in shoal.load_results(tmp_path)] == [
        ("out", "mine\u2028")
    ] * 3
    (tmp_path / "out/predictions.jsonl").unlink()
    with pytest.raises(shoal.InputError, match="has not finished"):
        shoal.load_results(tmp_path / "out")
    with pytest.raises(shoal.InputError, match="holds no results"):
        shoal.load_results(ROOT / "docs")
