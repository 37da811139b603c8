"""Prefix caching, preemption and replicas change no result."""

import os
import re
import shutil
import signal

import pytest
from harness import DATA, GEMMA, GREEDY, IMAGE, MOLMO, as_lines, command, from_lines, generate, shoal
from jobs import long_requests
from PIL import Image

ALONE = ["--max-num-seqs", 1, "--no-enable-prefix-caching"]


def run(requests, *flags, model=MOLMO, **options):
    """The results and the log."""
    arguments = ["generate", "--model", model, "--input", "-", "--precision", "f32", *flags]
    done = shoal(*arguments, stdin=as_lines(requests), **options)
    return from_lines(done.stdout), done.stderr


def assert_same(results, expected):
    for result, alone in zip(results, expected, strict=True):
        assert result["token_ids"] == alone["token_ids"]
        best, alones_best = ([step[0][1] for step in it["top_logprobs"]] for it in (result, alone))
        assert best == pytest.approx(alones_best, abs=1e-4)
        assert result.get("prompt_logprobs") == pytest.approx(alone.get("prompt_logprobs"), abs=1e-4)


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    """Two images of one size, whose prompts differ only in what the slots hold."""
    mirrored = tmp_path_factory.mktemp("pictures") / "mirrored.png"
    Image.open(IMAGE).transpose(Image.FLIP_LEFT_RIGHT).save(mirrored)
    requests = [
        {"prompt": prompt, "images": [str(image)], "max_tokens": 70, "top_logprobs": 1, **GREEDY}
        for prompt in ("Point to the door.", "Point to the cat.", "Point to the door.")
        for image in (IMAGE, mirrored)
    ]
    scored = {
        "prompt": "Tell me about doors. " * 9,
        "prompt_logprobs": True,
        "max_tokens": 70,
        "top_logprobs": 1,
    }
    requests += [scored | {"temperature": 1, "seed": seed, "ignore_eos": True} for seed in (1, 2)]
    expected = generate(MOLMO, requests, *ALONE)
    assert expected[0]["top_logprobs"] != expected[1]["top_logprobs"]
    return requests, expected


@pytest.mark.parametrize("layout", [(1, 1, 1), (2, 2, 1), (1, 1, 2)], ids=str)
def test_a_cached_image_and_prefix(questions, layout):
    requests, expected = questions
    tp, pp, dp = layout
    results, log = run(requests, "--tp", tp, "--pp", pp, "--dp", dp, ranks=tp * pp * dp)
    assert_same(results, expected)
    least = 4 * (expected[0]["usage"]["prompt_tokens"] - 32) if dp == 1 else 1
    assert int(re.search(r"(\d+) prompt tokens were cached", log)[1]) >= least


def test_a_cached_prefix_on_the_emulated_gpu(questions):
    requests = [request | {"max_tokens": 2} for request in questions[0][:3]]
    results, log = run(requests, "--device", "cuda", "--max-num-seqs", 1, program="shoal-cuda-emulated")
    assert_same(results, generate(MOLMO, requests, *ALONE))
    assert int(re.search(r"(\d+) prompt tokens were cached", log)[1]) % 32 != 0


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_preemption(questions, caching):
    requests, expected = questions
    room = 2 * expected[0]["usage"]["prompt_tokens"] + 70
    results, log = run(requests, "--kv-cache-tokens", room, caching, "--pp", 2, ranks=2)
    assert_same(results, expected)
    assert "preemption" in log


def test_a_replica_that_stands_still_holds_up_only_what_it_has_taken(start, tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines(long_requests(40, tokens=100)))
    journal = tmp_path / "out.jsonl.journal"
    flags = ["--input", "in.jsonl", "--output", "out.jsonl", "--dp", 2, "--max-num-seqs", 2]
    job = start(*command("generate", "--model", GEMMA, *flags, "--heartbeat-timeout", 0, ranks=2))
    job.wait_until(lambda: journal.exists() and journal.read_text().count("\n") > 1)
    os.kill(job.ranks()[1], signal.SIGSTOP)
    job.wait_until(lambda: journal.read_text().count("\n") >= 1 + 38)
    os.kill(job.ranks()[1], signal.SIGCONT)
    job.ends_with(0)
    assert [result["id"] for result in from_lines((tmp_path / "out.jsonl").read_text())] == list(range(40))


def test_a_folder_of_images(tmp_path):
    folder = tmp_path / "my images"
    (folder / "more").mkdir(parents=True)
    shutil.copy(IMAGE, folder / "b.PNG")
    shutil.copy(DATA / "molmo/images/tall.png", folder / "more/é.png")
    for name in ("a.jpg", "notes.txt", ".hidden.png"):
        (folder / name).write_text("no image")
    flags = ["generate", "--model", MOLMO, "--precision", "f32", "--max-tokens", 4, "--input", folder]
    results = from_lines(shoal(*flags, "--prompt", "Describe.", exit_code=1).stdout)
    assert [result["id"] for result in results] == ["a.jpg", "b.PNG", "more/é.png"]
    assert "a.jpg: not a JPEG, PNG, WebP or TIFF" in results[0]["error"]
    [alone] = generate(MOLMO, [{"prompt": "Describe.", "images": [str(IMAGE)], "max_tokens": 4}])
    assert results[1]["token_ids"] == alone["token_ids"]
    assert "give --prompt" in shoal(*flags, exit_code=2).stderr
    assert "excludes" in shoal(*flags, "--prompt", "Hi", "--input", IMAGE, exit_code=2).stderr


def test_a_completion_that_loops_is_stopped(real_model):
    request = {"prompt": "Row, row, row your boat. " * 8, "raw": True, "max_tokens": 60, **GREEDY}
    looping, stopped = generate(real_model, [request, request | {"stop_repeats": 4}])
    assert (looping["finish_reason"], stopped["finish_reason"]) == ("length", "repetition")
    tokens = stopped["token_ids"]
    assert tokens == looping["token_ids"][: len(tokens)]
    assert any(tokens[-4 * period :] == 4 * tokens[-period:] for period in range(1, 257))
