"""`shoal eval` from its data to its files."""

import base64
import csv
import html.parser
import io
import json
import os
import pty
import subprocess

import h5py
import numpy as np
import pytest
from evaluations import eval_flags, evaluate, parrot, predictions_in, sampled_run, summary_in
from harness import DATA, GEMMA, GREEDY, IMAGE, MOLMO, ROOT, SHOAL_RUN, command, generate, only_line, shoal
from PIL import Image

WIDTH, HEIGHT = Image.open(IMAGE).size
TASKS = ROOT / "configs/tasks"


class Page(html.parser.HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "out/report.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_scores_groups_and_files(tmp_path):
    requests = [{"id": f"é{i}", "prompt": f"Say {i}", "max_tokens": 3 + i, **GREEDY} for i in range(8)]
    outputs = generate(GEMMA, [request | {"top_logprobs": 1} for request in requests])
    items = [
        request
        | {"answer": completion["text"] if i % 4 else "wrong", "kind": "even" if i % 2 == 0 else "odd"}
        for i, (request, completion) in enumerate(zip(requests, outputs, strict=True))
    ]
    summary, predictions = evaluate(
        tmp_path, GEMMA, items, "exact_match", "--group-by", "kind", "--pp", 2, ranks=2
    )
    assert [summary[key] for key in ("count", "failed", "resumed", "truncated")] == [8, 0, 0, 8]
    assert summary["metrics"] == {"exact_match": 0.75}
    low, high = summary["intervals"]["exact_match"]
    assert 0 < low < 0.75 < high <= 1
    groups = summary["groups"]["kind"]
    assert {name: group["metrics"]["exact_match"] for name, group in groups.items()} == {
        "even": 0.5,
        "odd": 1,
    }
    scores = [0, 1, 1, 1] * 2
    assert [(it["id"], it["text"], it["score"]) for it in predictions] == [
        (completion["id"], completion["text"], score)
        for completion, score in zip(outputs, scores, strict=True)
    ]

    names = ["journal.jsonl", "predictions.jsonl", "report.html", "results.h5", "summary.json"]
    assert sorted(os.listdir(tmp_path / "out")) == names
    with h5py.File(tmp_path / "out/results.h5") as file:
        assert all(data.compression == "gzip" for data in file.values())
        assert list(file["ids"].asstr()) == [completion["id"] for completion in outputs]
        assert list(file["texts"].asstr()) == [completion["text"] for completion in outputs]
        assert list(file["scores"]) == scores
        assert np.all(
            (file["first_token_seconds"][:] > 0) & (file["seconds"][:] > file["first_token_seconds"])
        )
        for i, completion in enumerate(outputs):
            tokens = slice(*file["token_offsets"][i : i + 2])
            assert list(file["token_ids"][tokens]) == completion["token_ids"]
            best = [step[0][1] for step in completion["top_logprobs"]]
            assert file["logprobs"][tokens] == pytest.approx(best, abs=1e-4)
        assert (file.attrs["format_version"], file.attrs["layout"]) == (1, "tp 1, pp 2, dp 1, cpu")
        assert json.loads(file.attrs["settings"]) == summary["settings"]
        assert file.attrs["model_fingerprint"] == summary["model_fingerprint"]
    dump = subprocess.run(["h5dump", tmp_path / "out/results.h5"], capture_output=True, check=True).stdout
    assert b'"length", "length"' in dump


def test_texts_of_very_uneven_length_and_a_run_that_only_fails(tmp_path):
    ids = ["x" * 100_000, *map(str, range(1500))]
    summary, _ = evaluate(
        tmp_path, GEMMA, [{"id": id, "input_ids": [2, 99999]} for id in ids], "perplexity", exit_code=1
    )
    assert (summary["failed"], summary["metrics"]) == (len(ids), {"perplexity": None})
    with h5py.File(tmp_path / "out/results.h5") as file:
        assert list(file["ids"].asstr()) == ids
        assert "has the id 99999" in file["errors"].asstr()[-1]
        assert file["token_ids"].shape == (0,)


def save_mask(path, x, y, mode):
    """Marks the pixels around a point, in one of the ways that masks come."""
    region = np.zeros((HEIGHT, WIDTH), bool)
    region[y - 5 : y + 5, x - 5 : x + 5] = True
    pixels = {
        "bits": region,
        "label": region.astype(np.uint8),
        "deep label": region.astype(np.uint16),
        "red on clear": np.where(region[..., None], [255, 0, 0, 128], [255, 255, 255, 0]).astype(np.uint8),
        "black on clear": np.where(region[..., None], [0, 0, 0, 255], 0).astype(np.uint8),
    }[mode]
    Image.fromarray(pixels).save(path)
    return path.name


@pytest.mark.parametrize("mode", ["bits", "label", "deep label", "red on clear", "black on clear"])
def test_pointing(tmp_path, mode):
    left, right, low = (WIDTH // 4, HEIGHT // 2), (3 * WIDTH // 4, HEIGHT // 2), (WIDTH // 2, HEIGHT - 6)
    items = [
        {
            "label": "doors",
            "image": str(IMAGE),
            "points": targets,
            "masks": [save_mask(tmp_path / f"{x}.png", x, y, mode) for x, y in targets],
        }
        for targets in ([right, left], [right], [left, low], [])
    ]
    said = '<points x1="25.0" y1="50.0" x2="75.0" y2="50.0" alt="doors">doors</points>'
    flags = ["--config", TASKS / "pointing.toml", *parrot(tmp_path, said)]
    summary, predictions = evaluate(tmp_path, MOLMO, items, None, *flags)
    assert [it["score"] for it in predictions] == pytest.approx([1, 2 / 3, 0.5, 0])
    assert summary["metrics"] == pytest.approx({"pointing": 13 / 24, "precision": 0.5, "recall": 0.625})
    page = Page(tmp_path)
    points = [(it["cx"], it["cy"]) for it in page.all("circle") if it["class"] == "point"]
    assert points == [("25.00%", "50.00%"), ("75.00%", "50.00%")] * 4
    thumbnail = Image.open(io.BytesIO(base64.b64decode(page.all("img")[0]["src"].partition(",")[2])))
    original = np.asarray(Image.open(IMAGE).resize(thumbnail.size, Image.BILINEAR), float)
    assert np.abs(np.asarray(thumbnail) - original).mean() < 12


def test_a_mask_of_another_size_fails_its_item(tmp_path):
    item = {
        "prompt": "Point.",
        "image": str(IMAGE),
        "points": [[1, 1]],
        "masks": [str(DATA / "molmo/images/tall.png")],
    }
    _, [prediction] = evaluate(tmp_path, MOLMO, [item], "pointing", "--max-tokens", 1, exit_code=1)
    assert f"the mask is 75 x 301 pixels, but the image is {WIDTH} x {HEIGHT}" in prediction["error"]


def test_the_report_keeps_text_as_text_and_loads_nothing(tmp_path):
    nasty = '</dd><script>alert(1)</script><img src=x onerror="a"> &amp; \''
    items = [
        {"id": nasty, "prompt": nasty, "answer": nasty + "!", nasty: nasty},
        {"prompt": "Hi", "answer": "a", "images": [nasty]},
    ]
    evaluate(tmp_path, MOLMO, items, "anls", "--group-by", nasty, *parrot(tmp_path, nasty), exit_code=1)
    page = Page(tmp_path)
    places = {
        "id": f"Id{nasty}",
        "prompt": f"Prompt{nasty}",
        "output": f"Output{nasty}",
        "answer, then the item's group": f"Answer{nasty}!{nasty}{nasty}",
        "table of groups": f"By {nasty}\n{nasty}Itemsanls\n{nasty}1",
        "filter": f"By {nasty} all (2){nasty} (1)",
        "missing image": f"/{nasty}",
    }
    assert [place for place, text in places.items() if text not in page.text] == []
    assert len(page.all("script")) == 1 and not any(
        {"src", "href", "onerror"} & set(it) for _, it in page.tags
    )
    assert len([path for path in page.all("path") if path["class"] in ("first", "whole")]) == 2


@pytest.mark.parametrize(
    ("task", "said", "columns", "prompt"),
    [
        ("docvqa", " Acme Inc", {"answer": "['ACME inc', 'Acme']"}, "doc_qa: Who?"),
        ("chartqa", "41", {"answer": "40"}, "chart_qa: Who?"),
        ("textvqa", "The Sign.", {"answer": str(["sign"] * 4 + ["x"] * 6)}, "text_vqa: Who?"),
        (
            "ai2d",
            " B",
            {"A": "sun", "B": "moon", "C": "", "answer": "B"},
            "ai2_diagram: Who?\nA: sun\nB: moon\n",
        ),
        (
            "counting",
            "a total of 3.",
            {"label": "cats", "count": "3"},
            "point_count: How many cats are there?",
        ),
    ],
)
def test_a_task_file_on_vlmevalkits_tsv(tmp_path, task, said, columns, prompt):
    images = {5: 8, 8: base64.b64encode(IMAGE.read_bytes()).decode()}
    with (tmp_path / "set.tsv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["index", "image", "question", *columns], delimiter="\t")
        writer.writeheader()
        writer.writerows(
            {"index": key, "image": cell, "question": "Who?", **columns} for key, cell in images.items()
        )
    files = ["--config", TASKS / f"{task}.toml", "--data", tmp_path / "set.tsv", "--output", tmp_path / "out"]
    shoal("eval", "--model", MOLMO, *files, *parrot(tmp_path, said), "--return-prompt-ids")
    assert list(summary_in(tmp_path)["metrics"].values()) == [1]
    request = {"prompt": prompt, "images": [str(IMAGE)], "max_tokens": 1, "return_prompt_ids": True}
    [expected] = generate(MOLMO, [request], "--max-crops", 12 if task == "counting" else 36)
    found = [(it["id"], it["prompt_token_ids"]) for it in predictions_in(tmp_path)]
    assert found == [(key, expected["prompt_token_ids"]) for key in images]


def test_a_task_file_words_its_prompt_by_family_and_yields_to_later_settings(tmp_path):
    def settings(*flags):
        words = ["eval", "--config", TASKS / "docvqa.toml", "--data", "d", "--output", "o", *flags]
        return json.loads(shoal(*words, "--show-settings").stdout)

    assert "max-crops" not in (plain := settings("--model", GEMMA))
    assert plain["prompt-template"][0].startswith("{question}\n")
    (tmp_path / "mine.toml").write_text(f'model = "{MOLMO}"\nmax_crops = 4')
    mine = settings("--config", tmp_path / "mine.toml")
    assert (mine["max-crops"], mine["prompt-template"]) == (["4"], ["doc_qa: {question}"])
    (tmp_path / "mine.toml").write_text("[eval.molm]\nmax_crops = 4")
    assert "did you mean 'molmo'" in shoal("eval", "--config", tmp_path / "mine.toml", exit_code=2).stderr


def test_a_run_without_answers_exports_predictions(tmp_path):
    items = [{"questionId": id, "question": "Who?"} for id in (7, 3)]
    flags = ["--config", TASKS / "docvqa.toml", *parrot(tmp_path, " Acme ")]
    summary, predictions = evaluate(tmp_path, MOLMO, items, None, *flags)
    assert summary["metrics"] == {} and "score" not in predictions[0]
    submission = json.loads((tmp_path / "out/submission.json").read_text())
    assert submission == [{"questionId": 7, "answer": "Acme"}, {"questionId": 3, "answer": "Acme"}]


def test_bad_data_is_refused_before_the_load_and_leaves_no_folder(tmp_path):
    items = [{"prompt": "Hi", "answer": "a"}] * 50 + [{"prompt": "Hi"}]
    line = only_line(shoal(*eval_flags(tmp_path, GEMMA, items, "anls"), ranks=2, exit_code=2).stderr)
    assert "data.jsonl line 51: has no answer" in line
    assert not (tmp_path / "out").exists()


def test_a_long_text_is_scored_in_windows(tmp_path):
    ids = [2, *range(10, 110)]
    windows = [
        {"input_ids": ids[first : first + 41], "max_tokens": 1, "prompt_logprobs": True}
        for first in (0, 40, 80)
    ]
    logprobs = np.concatenate([it["prompt_logprobs"] for it in generate(GEMMA, windows)])
    summary, [prediction] = evaluate(
        tmp_path, GEMMA, [{"input_ids": ids}], "perplexity", "--max-model-len", 41
    )
    assert prediction["token_ids"] == ids[1:]
    assert summary["metrics"]["perplexity"] == pytest.approx(np.exp(-logprobs.mean()), rel=1e-5)


@pytest.mark.parametrize("launcher", [None, SHOAL_RUN], ids=["alone", "through shoal-run"])
def test_a_terminal_gets_a_bar(tmp_path, launcher):
    flags = sampled_run(tmp_path, 150)
    words = [*launcher, "-n", 2, *flags] if launcher else command(*flags)
    screen, terminal = pty.openpty()
    with subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, pytest.raises(OSError):  # at the end
            while True:
                shown += stream.read(4096)
    assert process.returncode == 0
    bars = [part for part in shown.decode().split("\r") if part.startswith("[#")]
    assert bars and all("\n" not in bar and len(bar) < 83 and "/150" in bar for bar in bars)
    assert any("items/s" in bar and "left" in bar for bar in bars)
    assert "status" not in shown.decode() and "\r\x1b[Kshoal: 150 requests" in shown.decode()
