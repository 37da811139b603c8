"""A request means the same to generate, eval and serve, and nothing in it is passed over."""

import base64
import json
import shutil

import pytest
from evaluations import eval_flags, evaluate
from harness import GEMMA, IMAGE, MOLMO, from_lines, generate, only_line, shoal
from servers import CHAT, COMPLETIONS, asking, image_part

BYTES = base64.b64encode(IMAGE.read_bytes()).decode()
URL = "data:image/png;base64," + BYTES
HELLO = [{"role": "user", "content": "Hello"}]
SYSTEM = [{"role": "system", "content": "Be brief."}]
PARTS = asking(image_part(IMAGE.read_bytes()), {"type": "text", "text": "Hello"})
# Each with the request in OpenAI's plain form that it equals.
SPELLINGS = [
    *(({"messages": HELLO, key: URL}, {"messages": PARTS}) for key in ("image", "images", "image_url")),
    ({"messages": HELLO, "image_url": {"url": URL}}, {"messages": PARTS}),
    ({"messages": [HELLO[0] | {"images": [BYTES]}]}, {"messages": PARTS}),
    (
        {"messages": asking({"type": "image", "image": URL}, {"type": "text", "text": "Hello"})},
        {"messages": PARTS},
    ),
    (
        {"messages": asking({"type": "image"}, {"type": "text", "text": "Hello"}), "images": [URL]},
        {"messages": PARTS},
    ),
    ({"messages": HELLO, "system": "Be brief."}, {"messages": SYSTEM + HELLO}),
    *(
        ({"messages": HELLO, key: 2}, {"messages": HELLO, "max_tokens": 2})
        for key in ("max_new_tokens", "max_completion_tokens")
    ),
    (
        {"messages": HELLO, "min_new_tokens": 2, "logit_bias": {"9": 50}},
        {"messages": HELLO, "min_tokens": 2, "logit_bias": {"9": 50}},
    ),
]


def test_other_tools_spellings_mean_the_same_everywhere(tmp_path, serve):
    flags = ["--max-tokens", 4, "--temperature", 0]
    spelled, usual = ([pair[side] | {"return_token_ids": True} for pair in SPELLINGS] for side in (0, 1))
    server = serve(MOLMO, *flags)
    served = [server.json(CHAT, request)["choices"][0] for request in spelled]
    evaluated = evaluate(tmp_path, MOLMO, spelled, None, *flags)[1]
    expected = [(it["prompt_token_ids"], it["token_ids"]) for it in generate(MOLMO, usual, *flags)]
    for results in (generate(MOLMO, spelled, *flags), evaluated, served):
        assert [(it["prompt_token_ids"], it["token_ids"]) for it in results] == expected


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": HELLO, "image": str(IMAGE)},
        {"messages": [HELLO[0] | {"images": [f"file://{IMAGE}"]}]},
        {"messages": asking({"type": "image", "path": str(IMAGE)})},
    ],
)
def test_no_spelling_makes_the_server_read_a_file(shared_serve, request_):
    assert "reads no file" in shared_serve(MOLMO).refusal(CHAT, request_)["message"]


MISTAKES = {
    "temprature": 0.5,
    "maxTokens": 3,
    "top-p": 0.5,
    "stops": ["a"],
    "repitition_penality": 1.2,
    "max_length": 9,
    "img": str(IMAGE),
    "page": "missing.JPG",
    "link": "https://example.org/a.png?size=2",
    "files": [{"bytes": BYTES}],
    "allowed_token_ids": [1],
    "num_beams": 4,
}


def test_a_mistake_fails_with_its_name(tmp_path):
    requests = [{"prompt": "a", key: value} for key, value in MISTAKES.items()]
    requests += [
        {"messages": [HELLO[0] | {"imgs": [URL]}]},
        {"prompt": "a", "max_tokens": 1, "max_new_tokens": 2},
    ]
    results = generate(MOLMO, requests, exit_code=1)
    for key, request, result in zip([*MISTAKES, "imgs", "max_new_tokens"], requests, results, strict=True):
        assert key in result["error"]
        assert key in only_line(shoal(*eval_flags(tmp_path, MOLMO, [request], None), exit_code=2).stderr)
    assert "write temperature" in results[0]["error"]


def test_other_keys_are_carried_to_the_result(tmp_path):
    data = {
        "kind": "form",
        "step": 3,
        "speed": None,
        "n_tokens": [1, {"a": 2}],
        "image_id": 7,
        "metadata": {"img": "a.png"},
    }
    request = {
        "prompt": "a",
        "image": str(IMAGE),
        "file_name": "scan-7.png",
        "error": "theirs",
        "max_tokens": 1,
        **data,
    }
    [generated] = generate(MOLMO, [request])
    [evaluated] = evaluate(tmp_path, MOLMO, [request | {"answer": "b"}], "anls")[1]
    for result in (generated, evaluated):
        assert {key: result.get(key) for key in data} == data
        assert (result["file_name"], result["input_error"], "error" in result) == (
            "scan-7.png",
            "theirs",
            False,
        )


def test_n_gives_independent_samples(tmp_path, serve):
    request = {"messages": HELLO, "n": 3, "seed": 7, "temperature": 1, "max_tokens": 6, "ignore_eos": True}
    [result] = generate(GEMMA, [request])
    samples = [it["token_ids"] for it in result["choices"]]
    assert len(set(map(tuple, samples))) == 3 and result["token_ids"] == samples[0]
    assert result["usage"]["completion_tokens"] == 18
    assert [
        it["token_ids"] for it in serve(GEMMA).json(CHAT, request | {"return_token_ids": True})["choices"]
    ] == samples
    summary, _ = evaluate(
        tmp_path, GEMMA, [request | {"answer": result["choices"][1]["text"]}], "exact_match"
    )
    assert summary["metrics"]["exact_match"] == pytest.approx(1 / 3)


SEEDED = ["--seed", 5, "--temperature", 1, "--max-tokens", 8, "--ignore-eos"]


def test_a_seed_repeats_a_run_of_independent_samples(tmp_path):
    requests = [{"prompt": "a"}, {"prompt": "a"}, *({"id": it, "prompt": "a"} for it in "xyx")]
    first, second = ([tuple(it["token_ids"]) for it in generate(GEMMA, requests, *SEEDED)] for _ in range(2))
    assert first == second and len(set(first)) == 5
    assert tuple(evaluate(tmp_path, GEMMA, requests[3:4], None, *SEEDED)[1][0]["token_ids"]) == first[3]


def test_a_servers_seed_does_the_same(serve):
    def samples(server):
        return [server.json(COMPLETIONS, {"prompt": "a"})["choices"][0]["text"] for _ in range(3)]

    first = samples(serve(GEMMA, *SEEDED))
    assert len(set(first)) == 3 and samples(serve(GEMMA, *SEEDED)) == first


def test_linked_folders_are_followed_once(tmp_path):
    for folder in ("photos", "elsewhere"):
        (tmp_path / folder).mkdir()
        shutil.copy(IMAGE, tmp_path / folder / "a.png")
    (tmp_path / "photos/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos")
    (tmp_path / "photos/unmounted").symlink_to(tmp_path / "gone")
    flags = ["--input", tmp_path / "photos", "--prompt", "a", *SEEDED]
    results = from_lines(shoal("generate", "--model", MOLMO, *flags, exit_code=1).stdout)
    assert [(it["id"], "error" in it) for it in results] == [
        ("a.png", False),
        ("more/a.png", False),
        ("unmounted", True),
    ]
    assert results[0]["token_ids"] != results[1]["token_ids"]


def test_a_typed_line_break_is_one_but_a_files_backslash_stays(tmp_path):
    def prompt_ids(*flags):
        items = [{"question": "Q", "choices": ["a", "b"], "answer": 0}]
        options = ["--choose-by", "likelihood", "--raw", "--return-prompt-ids", *flags]
        return evaluate(tmp_path, GEMMA, items, "multiple_choice", *options)[1][0]["prompt_token_ids"]

    meant = "{question}\n\\text \\nu:"
    (tmp_path / "task.toml").write_text(f"prompt_template = {json.dumps(meant)}")
    expected = generate(
        GEMMA, [{"prompt": meant.format(question="Q"), "raw": True, "max_tokens": 1}], "--return-prompt-ids"
    )
    assert prompt_ids("--config", tmp_path / "task.toml") == expected[0]["prompt_token_ids"]
    assert prompt_ids("--prompt-template", r"{question}\n\text \\nu:") == expected[0]["prompt_token_ids"]
