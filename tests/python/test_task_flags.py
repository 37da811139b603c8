"""System messages, examples, patterns, samples and items with a metric of their own."""

import math
import random

import pytest
from evaluations import eval_flags, evaluate, prompts_in, summary_in
from harness import DATA, IMAGE, MOLMO, as_lines, only_line, shoal
from lm_eval.api.metrics import exact_match_hf_evaluate
from lm_eval.filters.extraction import RegexFilter
from scripted import cue, scripted_model

SOLVED = [{"question": f"Q{i}", "answer": f"Think.\n#### {i}", "kind": "ab"[i % 2]} for i in range(4)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    replies = ["So it is $1,200.", "I cannot say.", "", ["7", "7.0", "8", "Hm"], "B", "12.5"]
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model", replies)


def examples(folder, rows=SOLVED):
    (folder / "solved.jsonl").write_text(as_lines(rows))
    return ["--fewshot-data", folder / "solved.jsonl"]


def refusal(*arguments):
    return only_line(shoal(*eval_flags(*arguments), exit_code=2).stderr)


def test_examples_are_turns_of_a_chat_and_paragraphs_of_a_raw_prompt(tmp_path, model):
    items = [
        {"question": "Q", "answer": "#### 1", "kind": "b"},
        {"question": "Q", "answer": "#### 2", "kind": "a", "system": "Mine."},
    ]
    flags = [
        "--num-fewshot",
        2,
        *examples(tmp_path),
        "--system",
        "Be {brief}.",
        "--gold-pattern",
        "#### (.*)",
    ]
    evaluate(tmp_path, model, items, "numeric", *flags)
    turns = "[user]Q0[assistant]Think.\n#### 0[user]Q1[assistant]Think.\n#### 1[user]Q"
    assert prompts_in(tmp_path / "out") == [f"[system]Be {{brief}}.{turns}", f"[system]Mine.{turns}"]
    evaluate(
        tmp_path,
        model,
        items[:1],
        "numeric",
        *flags,
        "--raw",
        "--fewshot-by",
        "kind",
        "--description",
        "On {{ kind }}:\\n",
    )
    assert prompts_in(tmp_path / "out") == [
        "Be {brief}.\n\nOn b:\nQ1 Think.\n#### 1\n\nQ3 Think.\n#### 3\n\nQ"
    ]


def test_an_examples_answer_may_hold_reasoning_that_the_data_lacks(tmp_path, model):
    solved = examples(tmp_path, [{"question": "Q0", "answer": "2 and 3 make 5."}])
    evaluate(
        tmp_path, model, [{"question": "Q", "answer": 7}], "numeric", "--raw", "--num-fewshot", 1, *solved
    )
    assert prompts_in(tmp_path / "out") == ["Q0 2 and 3 make 5.\n\nQ"]
    pets = {"question": "Q", "choices": ["a cat", "a dog"]}
    solved = examples(tmp_path, [pets | {"answer": it} for it in ("It barks, so B", "a dog", 0)])
    flags = ["--raw", "--num-fewshot", 3, *solved, "--prompt-template", "{question}"]
    evaluate(tmp_path, model, [pets | {"question": "R", "answer": 1}], "multiple_choice", *flags)
    assert prompts_in(tmp_path / "out") == ["Q It barks, so B\n\nQ B\n\nQ A\n\nR"]


def test_an_item_is_never_its_own_example(tmp_path, model):
    evaluate(
        tmp_path,
        model,
        [{"question": it, "answer": it.upper()} for it in "abc"],
        "exact_match",
        "--raw",
        "--num-fewshot",
        2,
        "--fewshot-data",
        tmp_path / "data.jsonl",
    )
    assert prompts_in(tmp_path / "out") == ["b B\n\nc C\n\na", "a A\n\nc C\n\nb", "a A\n\nb B\n\nc"]


@pytest.mark.parametrize(
    ("pool", "shots", "seed"), [(21, 5, 1234), (22, 5, 0), (85, 6, 2**32 - 1), (300, 25, 7)]
)
def test_examples_are_drawn_as_python_draws(tmp_path, model, pool, shots, seed):
    solved = examples(tmp_path, [{"question": str(i), "answer": "x"} for i in range(pool)])
    flags = ["--raw", "--num-fewshot", shots, *solved, "--fewshot-sampler", "random", "--fewshot-seed", seed]
    evaluate(tmp_path, model, [{"question": "Q", "answer": "x"}] * 40, "exact_match", *flags)
    draws = random.Random(seed)
    assert prompts_in(tmp_path / "out") == [
        "".join(f"{i} x\n\n" for i in draws.sample(range(pool), shots)) + "Q" for _ in range(40)
    ]


def test_examples_bring_their_images_and_may_not_change(tmp_path):
    solved = examples(
        tmp_path, [{"question": "Q0", "answer": "a", "image": str(DATA / "molmo/images/tall.png")}]
    )
    flags = ["--num-fewshot", 1, *solved, "--max-tokens", 1, "--max-crops", 1]
    items = [{"question": "Q", "answer": "b", "image": str(IMAGE)}]
    evaluate(tmp_path, MOLMO, items, "anls", *flags)
    [prompt] = prompts_in(tmp_path / "out")
    assert prompt.count("[image: ") == 2 and prompt.endswith(
        " User: Q0 Assistant: a<|endoftext|> User: Q Assistant:"
    )
    examples(tmp_path)
    assert "the few-shot data has changed" in refusal(tmp_path, MOLMO, items, "anls", *flags)


def test_patterns_and_the_counts_of_outputs_without_an_answer(tmp_path, model):
    items = [{"question": cue(i), "answer": "So 600 + 600.\n#### 1,200"} for i in range(3)]
    summary, lines = evaluate(tmp_path, model, items, "numeric", "--gold-pattern", "#### (.*)")
    assert [(it["score"], it.get("prediction"), it.get("unreadable")) for it in lines] == [
        (1, "1200", None),
        (0, None, True),
        (0, None, None),
    ]
    assert (summary["empty"], summary["unreadable"], summary["truncated"]) == (1, 1, 0)
    patterns = ["--gold-pattern", "[0-9,]+$", "--answer-pattern", r"is \$([0-9,]+)|(say)"]
    assert [
        (it["score"], it.get("prediction"))
        for it in evaluate(tmp_path, model, items, "exact_match", *patterns)[1]
    ] == [(1, "1,200"), (0, "say"), (0, None)]


def test_gsm8k_reads_any_output_as_the_harness_does(tmp_path):
    pieces = ["#### ", "1,200", "1200", "$", ".", ".0", " ", "\n", "-", "So ", "7"]
    draws = random.Random(5)
    replies = [
        "#### 1200\n#### 7",
        *("".join(draws.choices(pieces, k=draws.randint(1, 5))) for _ in range(120)),
    ]
    gold = "It is $7 more.\n#### 1,200"
    items = [{"question": cue(i), "answer": gold} for i in range(len(replies))]
    flags = ["--task", "gsm8k", "--num-fewshot", 0, "--prompt-template", "{question}"]
    lines = evaluate(tmp_path, scripted_model(tmp_path / "model", replies), items, None, *flags)[1]
    filters = {
        "score": RegexFilter(r"#### (\-?[0-9\.\,]+)"),
        "flexible_extract": RegexFilter(r"(-?[$0-9.,]{2,})|(-?[0-9]+)", -1),
    }
    for key, extract in filters.items():
        ignored = [",", r"\$", "(?s).*#### ", r"\.$"]
        theirs = [
            exact_match_hf_evaluate(it, [gold], ignored, True)["exact_match"]
            for it in extract.apply([[it] for it in replies], [])
        ]
        assert [line[key] for line in lines] == theirs and 0 < sum(theirs) < len(theirs)


def test_samples_give_pass_at_k_and_a_majority(tmp_path, model):
    items = [{"question": cue(3), "answer": 7 + i % 2} for i in range(30)]
    flags = ["--n", 5, "--temperature", 1]
    summary, lines = evaluate(tmp_path, model, items, "numeric", *flags)
    rights, majorities = [], []
    for item, line in zip(items, lines, strict=True):
        votes = [float(it["text"]) for it in line["choices"] if it["text"] != "Hm"]
        rights.append(votes.count(item["answer"]))
        majorities.append(max(votes, key=votes.count, default=None) == item["answer"])
        assert (line["score"], line["majority_score"]) == (pytest.approx(rights[-1] / 5), majorities[-1])

    def pass_at(k):
        return sum(1 - math.comb(5 - right, k) / math.comb(5, k) for right in rights) / len(items)

    expected = {
        "numeric": pass_at(1),
        "pass@1": pass_at(1),
        "pass@5": pass_at(5),
        "majority_vote": sum(majorities) / 30,
    }
    assert summary["metrics"] == pytest.approx(expected) and len(set(expected.values())) == 3
    assert summary["usage"]["completion_tokens"] == 2 * 5 * 30
    assert (
        "nothing to run"
        in shoal(*eval_flags(tmp_path, model, items, "numeric", *flags, "--pass-at-k", 3)).stderr
    )
    assert summary_in(tmp_path)["metrics"]["pass@3"] == pytest.approx(pass_at(3))


def test_an_item_may_have_its_own_prompt_and_metric(tmp_path, model):
    items = [
        {"question": cue(4), "options": "['cat', 'dog']", "answer": "B", "kind": "pets"},
        {"question": cue(5), "options": "[]", "answer": "12.4", "kind": "volts"},
    ]
    wording = ["--doc-to-text", "{{ choice_lines|join(' ') or kind|upper }}: {{ question }}"]
    assert [it["score"] for it in evaluate(tmp_path, model, items, "multiple_choice", *wording)[1]] == [1, 0]
    assert prompts_in(tmp_path / "out") == [f"[user]A. cat B. dog: {cue(4)}", f"[user]VOLTS: {cue(5)}"]
    own = ["--doc-to-metric", "{{ 'relaxed_accuracy' if kind == 'volts' }}"]
    assert [it["score"] for it in evaluate(tmp_path, model, items, "multiple_choice", *wording, *own)[1]] == [
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num-fewshot", 1], "--num-fewshot 1 needs --fewshot-data"),
        (
            ["--num-fewshot", 5, "--fewshot-data", "solved.jsonl"],
            "solved.jsonl: has 4 examples, but --num-fewshot is 5",
        ),
        (
            ["--answer-pattern", "(a"],
            "--answer-pattern (a: is no regular expression: missing closing parenthesis",
        ),
        (["--gold-pattern", "####"], "data.jsonl line 1: --gold-pattern matches nothing in answer"),
        (["--metric", "numeric"], "data.jsonl line 1: answer must hold one number, but holds 2"),
        (["--metric", "multiple_choice"], "no item has choices"),
        (["--num-samples", 4], "would repeat one greedy output"),
        (["--pass-at-k", 2], "give --num-samples 2"),
        (["--doc-to-text", "{{ questoin|trim }}"], "line 1: --doc-to-text: line 1: 'questoin' is undefined"),
        (["--doc-to-metric", "cer"], "cer does not score text from 0 to 1"),
    ],
)
def test_mistakes_are_refused_before_the_load(tmp_path, monkeypatch, model, flags, message):
    monkeypatch.chdir(tmp_path)
    examples(tmp_path)
    assert message in refusal(tmp_path, model, [{"question": "Q", "answer": "1 or 2"}], "exact_match", *flags)
    assert not (tmp_path / "out").exists()
