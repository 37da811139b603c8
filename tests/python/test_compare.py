"""`shoal compare`, against SciPy."""

import json
import shutil

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import stored
from harness import DATA, IMAGE, MOLMO, as_lines, from_lines, only_line, report, shoal
from scripted import cue, scripted_model

# What the runs a and b say. The answer is always "right".
OUTPUTS = (
    [("right", "right")] * 20 + [("right", "wrong")] * 3 + [("rig", "right")] * 11 + [("wrong", "righ")] * 6
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model", ["right", "wrong", "rig", "righ"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cues = {text: cue(i) for i, text in enumerate(["right", "wrong", "rig", "righ"])}
    items = [
        {"id": f"item{i}", "a": cues[a], "b": cues[b], "answer": "right"} for i, (a, b) in enumerate(OUTPUTS)
    ]
    (tmp_path / "rows.jsonl").write_text(as_lines(items))
    return tmp_path


def run(model, output, column, metric="exact_match", *flags):
    shoal(
        "eval",
        model,
        "--data",
        "rows.jsonl",
        "--prompt-column",
        column,
        "--metric",
        metric,
        "--output",
        output,
        *flags,
    )
    with open(f"{output}/predictions.jsonl") as file:
        return np.array([line["score"] for line in from_lines(file.read())])


def tango_z(difference, lost, gained, count):
    """With the constrained estimate found by a search, and not by Tango's formula."""

    def cost(share_lost):
        shares = [share_lost, share_lost + difference, 1 - 2 * share_lost - difference]
        return -np.dot([lost, gained, count - lost - gained], np.log(shares))

    bounds = (max(0, -difference), (1 - difference) / 2)
    share_lost = scipy.optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12}).x
    return (gained - lost - count * difference) / np.sqrt(
        count * (2 * share_lost + difference * (1 - difference))
    )


def test_right_or_wrong_scores_get_mcnemars_test(model, folder):
    run(model, "a", "a")
    run(model, "b", "b", "exact_match", "--max-tokens", 9)
    found = report("compare", "a", "b/", "a")
    assert (found["lost"], found["gained"], found["difference"], found["scores"]) == (
        3,
        11,
        0.2,
        [23 / 40, 31 / 40],
    )
    assert found["p_value"] == pytest.approx(scipy.stats.binomtest(3, 14).pvalue)
    assert [tango_z(it, 3, 11, 40) for it in found["interval"]] == pytest.approx([1.96, -1.96], abs=1e-3)
    assert found["settings"] == {"max_tokens": [None, 9], "prompt_column": ["a", "b"]}
    itself = found["comparisons"][1]
    assert (itself["difference"], itself["p_value"], itself["settings"]) == (0, 1, {})
    assert itself["interval"] == pytest.approx(
        [-(1.96**2) / (40 + 1.96**2), 1.96**2 / (40 + 1.96**2)], abs=1e-4
    )
    page = (folder / "compare.html").read_text()
    assert [i for i in range(40) if f">item{i}<" in page] == list(range(20, 34))
    assert "+0.2000" in shoal("compare", "a", "b").stdout


@pytest.mark.parametrize("metric", ["anls", "cer"])
def test_other_scores_get_a_paired_t_test(model, metric):
    theirs = scipy.stats.ttest_rel(run(model, "b", "b", metric), run(model, "a", "a", metric))
    found = report("compare", "a", "b")
    assert (found["lost"], found["gained"], found["p_value"]) == (3, 17, pytest.approx(theirs.pvalue))
    assert found["interval"] == pytest.approx(theirs.confidence_interval())


def test_rotated_copies_are_one_observation(tmp_path):
    model = scripted_model(tmp_path / "letters", ["A", "B"])
    copies = [
        {"choices": ["cat", "dog"], "answer": "A", "b": cue(0)},
        {"choices": ["dog", "cat"], "answer": "B", "b": cue(1)},
    ]
    items = [
        copy | {"index": i + 1_000_000 * turn, "a": cue(0)}
        for i in range(5)
        for turn, copy in enumerate(copies)
    ]
    (tmp_path / "rows.jsonl").write_text(as_lines(items))
    for column in "ab":
        run(model, column, column, "multiple_choice", "--prompt-template", "{question}")
    found = report("compare", "a", "b", "--metric", "circular_accuracy")
    assert (found["scores"], found["p_value"]) == ([0, 1], pytest.approx(2 / 2**5))


def test_runs_of_other_lengths_are_compared_on_what_they_share(model):
    run(model, "a", "a")
    run(model, "b", "b", "exact_match", "--limit", 23)
    assert [report("compare", "a", "b")[key] for key in ("count", "lost", "gained")] == [23, 3, 0]
    assert "A ran 40 items and B 23" in shoal("compare", "a", "b").stdout


def test_suites_are_compared_task_by_task(model, folder):
    (folder / "two.toml").write_text(
        '[[tasks]]\nname = "strict"\nmetric = "exact_match"\n[[tasks]]\nname = "soft"\nmetric = "anls"'
    )
    averages = [
        report(
            "eval",
            model,
            "--suite",
            "two.toml",
            "--data",
            "rows.jsonl",
            "--prompt-column",
            it,
            "--output",
            it,
        )["average"]["score"]
        for it in "ab"
    ]
    found = report("compare", "a", "b")
    assert found["tasks"]["strict"].items() <= report("compare", "a/strict", "b/strict").items()
    assert (found["scores"], found["lost"], found["gained"]) == (pytest.approx(averages), 6, 28)
    assert found["interval"][0] < found["difference"] == pytest.approx(averages[1] - averages[0])


def test_a_run_of_release_one_is_only_read(folder):
    stored.prepare(folder)
    shutil.move("eval", "old")
    before = {path: path.read_bytes() for path in (folder / "old").iterdir()}
    shoal(*stored.EVALUATE, "--max-tokens", 2)
    found = report("compare", "old", "eval")
    assert (found["scores"][0], found["settings"]["max_tokens"]) == (1.375, [3, 2])
    assert not any(name.startswith("digest") for name in found["settings"])
    assert before == {path: path.read_bytes() for path in (folder / "old").iterdir()}
    earlier = json.loads((DATA / "suite-1/compare.json").read_text())
    today = report("compare", "old", "old")
    assert all(today[key] == value for key, value in earlier.items() if key not in ("a", "b", "comparisons"))


def test_what_cannot_be_compared_is_refused(model, folder):
    def refusal(*words):
        return only_line(shoal("compare", *words, exit_code=2).stderr)

    run(model, "a", "a")
    run(model, "soft", "a", "anls")
    assert "different metrics, exact_match and anls" in refusal("a", "soft")
    assert "--metric may be exact_match" in refusal("a", "a", "--metric", "recall")
    assert "at least two runs" in refusal("a")
    assert "absent: has no summary.json" in refusal("a", "absent")
    for precious in ("rows.jsonl", "a/report.html"):
        assert "would be overwritten" in refusal("a", "a", "--output", precious)
    (folder / "rows.jsonl").write_text((folder / "rows.jsonl").read_text().replace("item7", "other"))
    run(model, "b", "a")
    assert "a and b ran on different data" in refusal("a", "b")
    (folder / "b/summary.json").unlink()
    assert "has not finished" in refusal("a", "b")

    (folder / "rows.jsonl").write_text(as_lines([{"a": "Q", "answer": "x", "image": "it.png"}]))
    for name, image in (("wide", IMAGE), ("tall", DATA / "molmo/images/tall.png")):
        shutil.copyfile(image, "it.png")
        run(MOLMO, name, "a", "anls", "--max-tokens", 1)
    assert "had other images" in refusal("wide", "tall")
    assert not (folder / "compare.html").exists()
