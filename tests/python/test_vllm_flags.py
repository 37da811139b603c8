"""vLLM's spellings of the flags, and --chat-template and --revision."""

import json
import shlex

import pytest
from harness import GEMMA, GREEDY, MOLMO, as_lines, command, copy_of, generate, only_line, shoal
from servers import CHAT, COMPLETIONS, SHORT, Server, asking

TEMPLATE = "{% for turn in messages %}{{ turn.content }}!{% endfor %}"


def settings(line):
    shown = json.loads(shoal("serve", *shlex.split(line), "--show-settings").stdout)
    return {flag: values[-1] for flag, values in shown.items() if flag not in ("device", "show-settings")}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--tensor-parallel-size 2 --pipeline_parallel_size=3 -dp 4", {"tp": "2", "pp": "3", "dp": "4"}),
        ("-q bitsandbytes --dtype bfloat16", {"quantize": "bitsandbytes", "precision": "bfloat16"}),
        ("--trust-remote-code --load-format bitsandbytes --swap-space 4 --no-enable-chunked-prefill", {}),
        ("--no-enforce-eager --max_model_len 32k", {"enforce-eager": "false", "max-model-len": "32k"}),
        ("""--limit-mm-per-prompt '{"image": 2, "video": 0}'""", {"max-images": "2"}),
        ("--limit-mm-per-prompt video=0,image=3", {"max-images": "3"}),
        ("""--mm-processor-kwargs '{"max_pixels": 50176}'""", {"max-pixels": "50176"}),
        (
            """--speculative-config '{"model": "a/b", "num_speculative_tokens": 5}'""",
            {"draft-model": "a/b", "speculate": "5"},
        ),
        ("""--speculative-config '{"method": "ngram", "num_speculative_tokens": 3}'""", {"speculate": "3"}),
        ("--speculative-model a/b --num-speculative-tokens 5", {"draft-model": "a/b", "speculate": "5"}),
        ("--api-key --max_tokens --top_k -1", {"api-key": "--max_tokens", "top-k": "-1"}),
    ],
)
def test_a_line_of_vllm(line, expected):
    assert settings(f"org/name {line}") == settings(f"{line} org/name") == {"model": "org/name", **expected}


def test_values_mean_what_they_do_in_vllm(tmp_path):
    (tmp_path / "run.toml").write_text('tensor_parallel_size = 2\nquantization = "bitsandbytes"')
    theirs = ["--config", tmp_path / "run.toml", "--dtype", "float32", "--max_model_len", "1K"]
    ours = ["--tp", 2, "--quantize", "nf4", "--precision", "f32", "--max-model-len", 1024]
    assert shoal("plan", GEMMA, *theirs).stdout == shoal("plan", "--model", GEMMA, *ours).stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--tensor-paralel-size 2", "did you mean --tensor-parallel-size?"),
        ("--max-model-length 9", "did you mean --max-model-len?"),
        ("--gpu-memory 0.9", "did you mean --gpu-memory-utilization?"),
        ("--kv-cache-dtype fp8", "--kv-cache-dtype fp8 is not supported"),
        ("--quantization gguf", "must be nf4 or fp4, not 'gguf'"),
        ("""--mm-processor-kwargs '{"port": 1}'""", "port is not supported"),
        ("""--speculative-config '{"method": "eagle"}'""", "method must be draft_model or ngram"),
        ("""--speculative-config '{"model": "a/b", "revision": "x"}'""", "revision is not supported"),
        ("--served-model-name two words", "'words' belongs to no flag"),
    ],
)
def test_what_does_not_port_is_named(line, message):
    assert message in only_line(shoal("serve", "org/name", *shlex.split(line), exit_code=2).stderr)


def test_serve_starts_its_own_ranks(tmp_path):
    flags = ["--tensor-parallel-size", 2, "--port", 0, "--limit-mm-per-prompt", "image=0"]
    server = Server(command("serve", GEMMA, *flags), tmp_path)
    try:
        server.wait_for_port()
        assert "on 2 ranks (tp 2" in server.log
        assert server.json(COMPLETIONS, SHORT)["usage"]["completion_tokens"] == 2
        refusal = server.refusal(CHAT, {"messages": asking({"type": "image", "image": "data:,"})})
        assert "over the limit of 0" in refusal["message"]
    finally:
        server.clean_up()


def test_ranks_must_agree_on_any_flag_of_the_table(start):
    words = command("generate", GEMMA, "--prompt", "Hi")
    job = start("mpirun", "-q", "-np", 1, *words, ":", "-np", 1, *words, "--allow-paging")
    assert "differ in --allow-paging" in job.ends_with(2).log


@pytest.mark.parametrize("form", ["text", "chat.jinja", "chat.json"])
def test_a_chat_template_replaces_the_checkpoints(tmp_path, form):
    (tmp_path / "chat.jinja").write_text(TEMPLATE + "\n", encoding="utf-8-sig")
    (tmp_path / "chat.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    request = {"max_tokens": 1, "return_prompt_ids": True}
    requests = [request | {"prompt": "Hi"}, request | {"prompt": "Hi!", "raw": True}]
    chat, raw = generate(GEMMA, requests, "--chat-template", TEMPLATE if form == "text" else tmp_path / form)
    assert chat["prompt_token_ids"] == raw["prompt_token_ids"][1:]  # which starts with <bos>


@pytest.mark.parametrize(
    ("model", "template", "message"),
    [
        (GEMMA, "absent.jinja", "absent.jinja"),
        (GEMMA, "{% if %}", "--chat-template"),
        (MOLMO, TEMPLATE, "fixed"),
    ],
)
def test_a_chat_template_that_cannot_serve(model, template, message):
    done = shoal("generate", model, "--prompt", "Hi", "--chat-template", template, exit_code=2)
    assert message in only_line(done.stderr)


def test_a_run_does_not_resume_under_another_chat_template(tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines([{"prompt": "Hi", "max_tokens": 1}]))
    words = ["generate", GEMMA, "--input", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl"]
    shoal(*words, "--chat-template", TEMPLATE)
    assert (
        "--chat-template has changed" in shoal(*words, "--chat-template", TEMPLATE + "?", exit_code=2).stderr
    )


def test_a_revision_picks_its_snapshot(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--org--name"
    (repository / "refs").mkdir(parents=True)
    for name, commit, model in [("main", "aaa", MOLMO), ("v1.0", "bbb", GEMMA)]:
        copy_of(model, repository / "snapshots" / commit)
        (repository / "refs" / name).write_text(commit)
    requests = [{"prompt": "Hi", "max_tokens": 3, **GREEDY}]
    assert generate("org/name", requests, "--revision", "v1.0") == generate(GEMMA, requests)
    assert generate("org/name", requests) == generate(MOLMO, requests)
    done = shoal("plan", "org/name", "--revision", "v2", exit_code=2)
    assert "hf download org/name --revision v2" in only_line(done.stderr)
