"""OpenAI's batch files as the input of `generate`."""

import json
import shutil

from harness import IMAGE, QWEN, as_lines, from_lines, generate, shoal
from openai.types import Completion
from openai.types.chat import ChatCompletion
from servers import CHAT, COMPLETIONS, HELLO, asking, image_part


def line(name, url=CHAT, **body):
    return {
        "custom_id": name,
        "method": "POST",
        "url": url,
        "body": {"model": "gpt-4o-mini", "max_tokens": 4} | body,
    }


def choices_of(result):
    return result["response"]["body"]["choices"]


def test_each_body_is_the_servers_answer(serve):
    lines = [
        line(
            "chat",
            messages=asking(image_part(IMAGE.read_bytes()), {"type": "text", "text": "Hi"}),
            temperature=0,
        ),
        line("text", COMPLETIONS, prompt=["a", "b"], n=2, seed=1, temperature=1),
        line(7, messages=HELLO, temperature=0, structured_outputs={"choice": ["no"]}),
    ]
    server = serve(QWEN)
    for given, result in zip(lines, generate(QWEN, lines), strict=True):
        assert (result["custom_id"], result["error"], result["response"]["status_code"]) == (
            given["custom_id"],
            None,
            200,
        )
        (ChatCompletion if given["url"] == CHAT else Completion).model_validate(result["response"]["body"])
        assert choices_of(result) == server.json(given["url"], given["body"] | {"model": None})["choices"]


def test_a_bad_line_fails_alone_in_the_same_format(tmp_path):
    shutil.copy(IMAGE, tmp_path / "a.png")
    named = [asking({"type": "image_url", "image_url": {"url": it}}) for it in ("a.png", "absent.png")]
    cases = [
        (line("embed", "/v1/embeddings", input="a"), "url is /v1/embeddings"),
        (line("hot", messages=HELLO, temperature=-1), "temperature"),
        (line("flow", messages=HELLO, stream=True), "body.stream"),
        (line("image", messages=named[1]), "absent.png"),
        (line(None, messages=HELLO), "custom_id is missing"),
        ({"custom_id": "empty", "url": CHAT}, "body is missing"),
    ]
    text = as_lines([*(it for it, _ in cases), line("good", messages=named[0])]) + '{"custom_id": "cut\n'
    (tmp_path / "in.jsonl").write_text(text)
    *failed, good, cut = from_lines(
        shoal("generate", QWEN, "--input", tmp_path / "in.jsonl", exit_code=1).stdout
    )
    for number, (result, (given, cause)) in enumerate(zip(failed, cases, strict=True), 1):
        assert (result["custom_id"], result["response"]["status_code"]) == (given["custom_id"], 400)
        assert cause in result["response"]["body"]["error"]["message"]
        assert f"in.jsonl line {number}: " in result["error"]["message"]
    assert good["error"] is None and "not valid JSON" in cut["error"]["message"]


def test_a_broken_first_line_fails_in_the_same_format():
    text = '{"custom_id": "cut\n' + as_lines([line("good", messages=HELLO)])
    cut, good = from_lines(shoal("generate", QWEN, "--input", "-", stdin=text, exit_code=1).stdout)
    assert (cut["response"]["status_code"], good["response"]["status_code"]) == (400, 200)


def test_beside_a_prompt_those_keys_are_data():
    [result] = generate(
        QWEN, [{"prompt": "Hi", "max_tokens": 1, "custom_id": "a", "body": "text", "url": "b"}]
    )
    assert (result["custom_id"], result["body"], result["finish_reason"]) == ("a", "text", "length")


def test_it_resumes_and_seeds_by_custom_id(tmp_path):
    lines = [line(f"q{i}", messages=HELLO, temperature=1, max_tokens=8) for i in range(6)]
    (tmp_path / "in.jsonl").write_text(as_lines(lines))
    output, journal = tmp_path / "out.jsonl", tmp_path / "out.jsonl.journal"
    words = [
        "generate",
        QWEN,
        "--input",
        tmp_path / "in.jsonl",
        "--output",
        output,
        "--seed",
        1,
        "--precision",
        "f32",
    ]
    shoal(*words)
    whole = from_lines(output.read_text())
    assert len({json.dumps(choices_of(it)) for it in whole}) == len(lines)

    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3]))
    assert "4 requests in" in shoal(*words, ranks=2).stderr
    resumed = from_lines(output.read_text())
    assert sum(it in whole for it in resumed) == 2
    assert list(map(choices_of, resumed)) == list(map(choices_of, whole))
    assert choices_of(generate(QWEN, lines[-1:], "--seed", 1)[0]) == choices_of(whole[-1])
