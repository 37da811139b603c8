"""What an output scores, with a model that says what it is told to."""

import json

import pytest
from evaluations import evaluate, parrot
from harness import GEMMA, MOLMO, ROOT, copy_of, edit_json, probe

TASKS = ROOT / "configs/tasks"


@pytest.mark.parametrize(
    ("said", "metric", "columns", "score"),
    [
        ("<think>\nMay 4?\n</think>\n\nMay 3", "anls", {"answer": "May 3"}, 1),
        ("It ends at 12.</think>14", "relaxed_accuracy", {"answer": "14"}, 1),
        ("[THINK]The answer is A[/THINK]B", "multiple_choice", {"choices": ["x", "y"], "answer": "B"}, 1),
        ("<think>The answer is B", "multiple_choice", {"choices": ["x", "y"], "answer": "B"}, 0),
    ],
)
def test_thinking_is_not_the_answer(tmp_path, said, metric, columns, score):
    [line] = evaluate(tmp_path, MOLMO, [{"question": "Q", **columns}], metric, *parrot(tmp_path, said))[1]
    assert (line["text"], line["score"]) == (said, score)


def test_a_submission_has_no_thinking(tmp_path):
    evaluate(tmp_path, MOLMO, [{"question": "Q"}], None, *parrot(tmp_path, "<think>Hm</think> Yes"))
    assert json.loads((tmp_path / "out/submission.json").read_text())[0]["answer"] == "Yes"


def test_thinking_that_the_prompt_opens_and_a_hidden_token_closes(tmp_path):
    model = copy_of(GEMMA, tmp_path / "model")
    words = json.loads((model / "tokenizer.json").read_text())
    closing = next(it for it in words["added_tokens"] if it["content"] == "<start_of_turn>")
    words["model"]["vocab"]["</think>"] = words["model"]["vocab"].pop(closing["content"])
    closing["content"] = "</think>"
    (model / "tokenizer.json").write_text(json.dumps(words))
    edit_json(model / "tokenizer_config.json", added_tokens_decoder={})
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n")
    first, second = (probe({"tokenizer": str(model)}, {"encode": it})[1]["ids"][0] for it in "AB")
    script = {"logit_bias": {first: 100, closing["id"]: 70, second: 40}, "no_repeat_ngram_size": 1}
    items = [
        {"prompt": "Q", "answer": answer, "max_tokens": count, **script}
        for answer, count in (("A", 1), ("B", 3))
    ]
    cut, whole = evaluate(tmp_path, model, items, "exact_match")[1]
    found = [(it["reasoning"], it["text"], it["score"]) for it in (cut, whole)]
    assert found == [("A", "", 0), ("A", "B", 1)]
    # A raw prompt's output is not taken apart, but is scored alike.
    cut, whole = evaluate(
        tmp_path, model, [it | {"prompt": "Q<think>\n"} for it in items], "exact_match", "--raw"
    )[1]
    assert (cut["text"], cut["score"], whole["text"], whole["score"]) == ("A", 0, "AB", 1)


def test_rotated_copies_count_as_one_question(tmp_path):
    def copies(index, answers):
        choices = {"A": ["cat", "dog"], "B": ["dog", "cat"]}
        return [
            {
                "index": index + 1_000_000 * turn,
                "question": "Pet?",
                "choices": choices[it],
                "answer": it,
                "kind": answers,
            }
            for turn, it in enumerate(answers)
        ]

    items = copies(1, "AB") + copies(2, "AA") + copies(3, "ABAB") + copies(4, "A")
    flags = [*parrot(tmp_path, "A"), "--group-by", "kind"]
    summary, _ = evaluate(tmp_path, MOLMO, items, "multiple_choice", *flags)
    assert summary["metrics"] == {"multiple_choice": pytest.approx(6 / 9), "circular_accuracy": 0.5}
    assert summary["intervals"]["circular_accuracy"] == pytest.approx([0.15, 0.85], abs=1e-3)
    assert summary["groups"]["kind"]["AB"]["metrics"]["circular_accuracy"] == 0
    assert (
        evaluate(tmp_path, MOLMO, items, "multiple_choice", *flags, "--limit", 1)[0]["metrics"][
            "circular_accuracy"
        ]
        is None
    )
    assert list(evaluate(tmp_path, MOLMO, items[::2][:2], "multiple_choice", *flags)[0]["metrics"]) == [
        "multiple_choice"
    ]


@pytest.mark.parametrize(
    ("task", "said", "columns", "score"),
    [
        ("textvqa", "stop", {"answers": ["stop"] * 3 + ["go"] * 7}, 1),
        ("textvqa", "go\nstop\nstop", {"answers": ["stop"] + ["go"] * 9}, 1 / 3),
        ("docvqa", "It says so. Answer: Acme", {"answers": ["ACME"]}, 1),
        ("docvqa", "ab cd", {"answers": ["ab  cd"]}, 5 / 6),
        ("chartqa", "0.0", {"answer": "0"}, 0),
        ("ai2d", "unreadable words", {"options": ["sun", "moon"], "answer": "B"}, 0),
        ("ai2d", "b.", {"options": ["sun", "sun", "{}", "moon"], "answer": 3}, 1),
        ("ai2d", "A", {"options": ["c", "a", "none of these"], "answer": 1}, 1),
        ("ai2d", "A", {"options": ["c", "a"], "answer": 1, "abcLabel": False}, 0),
        ("counting", "There is a total of 12, I think.", {"label": "Cats", "count": 12}, 1),
        ("counting", "3 cats", {"label": "Cats", "count": 3}, 0),
    ],
)
def test_molmos_tasks_score_as_its_paper(tmp_path, task, said, columns, score):
    flags = ["--config", TASKS / f"{task}.toml", *parrot(tmp_path, said)]
    [line] = evaluate(tmp_path, MOLMO, [{"question": "Q", **columns}], None, *flags)[1]
    assert line["score"] == pytest.approx(score)
