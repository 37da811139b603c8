"""`shoal fetch` and `shoal eval --suite`, from the Hub's files to the table."""

import base64
import csv
import json
import re
import shutil

import pytest
from benchmarks import LETTER_ANSWER, hub_of, write_vision_benchmarks
from evaluations import fetch, prompts_in
from harness import (
    DATA,
    GEMMA,
    IMAGE,
    MOLMO,
    as_lines,
    command,
    downloaded,
    from_lines,
    only_line,
    report,
    shoal,
)
from scripted import cue, scripted_model

SCORED = [
    "ai2d",
    "chartqa",
    "vqav2",
    "docvqa",
    "infovqa",
    "textvqa",
    "realworldqa",
    "mmmu",
    "mathvista",
    "countbenchqa",
    "counting",
]
TOKEN_B = json.loads((MOLMO / "tokenizer.json").read_text())["model"]["vocab"]["B"]
SAYS_B = ["--max-tokens", 1, "--logit-bias", json.dumps({TOKEN_B: 100})]
SUBMITTED = ["vqav2_test", "docvqa_test", "infovqa_test"]


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """The data's folder, and what `fetch` printed."""
    folder = tmp_path_factory.mktemp("fetched")
    with hub_of(folder / "hub") as address:
        write_vision_benchmarks(folder / "hub", address)
        (folder / "hub/MMMU").rename(folder / "away")
        assert "could not fetch mmmu;" in fetch(folder, address, "--suite", "molmo", exit_code=2).stderr
        (folder / "away").rename(folder / "hub/MMMU")
        done = fetch(folder, address, "--suite", "molmo")
    assert done.stderr.count("is there already") == 13
    return folder / "data", done.stdout


def molmo_suite(data, output):
    return ["eval", MOLMO, "--suite", "molmo", "--data", data, "--output", output, *SAYS_B]


def lines_of(folder):
    return from_lines((folder / "predictions.jsonl").read_text())


def test_fetch_credits_each_data_set(fetched):
    credits = re.findall(r"^(\w+): \S+/\S+\n  authors: .*20\d\d.*\n  licence: .+", fetched[1], re.MULTILINE)
    assert credits == SCORED + SUBMITTED
    assert json.loads((fetched[0] / "mmmu/source.json").read_text())["license"] == "Apache-2.0"


def test_molmo_gets_the_prompts_and_crops_of_its_paper(fetched, tmp_path):
    flags = molmo_suite(fetched[0], tmp_path / "out")
    done = shoal(*flags, "--json")
    assert done.stderr.count("loaded") == 1
    asked = {
        name: [
            re.search("User: (.*) Assistant:$", it, re.DOTALL)[1]
            for it in prompts_in(tmp_path / "out" / name)
        ]
        for name in SCORED
    }
    assert {name: prompts[0] for name, prompts in asked.items()} == {
        "ai2d": "ai2_diagram: Which word is shown?\nA: Moon\nB: Sun\n",
        "chartqa": "chart_qa: Which number is shown?",
        "vqav2": "vqa2: What color is the wall?",
        "docvqa": "doc_qa: What word is written here?",
        "infovqa": "info_qa: What word is written here?",
        "textvqa": "text_vqa: what does the sign say?",
        "realworldqa": f"a_okvqa_mc: What color is the light?\n\nA. Red\nB. Green\n{LETTER_ANSWER}",
        "mmmu": "a_okvqa_mc: Which number does <image 1> show?\nA: 7\nB: 12\nC: C\nD: D\nE: E\nF: F\nG: G\n",
        "mathvista": "a_okvqa_mc: Which number is shown?\nA: 3\nB: 1\n",
        "countbenchqa": "How many dots are there?",
        "counting": "point_count: How many dots are there?",
    }
    open_questions = [asked[name][1] for name in ("realworldqa", "mmmu", "mathvista")]
    assert open_questions == [
        "vqa2: How many red dots are there?",
        "vqa2: Which number does <image 1> show?",
        "vqa2: Which number is shown?",
    ]
    assert prompts_in(tmp_path / "out/mmmu")[0].count("[image") == 1

    table = json.loads(done.stdout)
    assert table == json.loads((tmp_path / "out/summary.json").read_text())
    scores = dict.fromkeys(SCORED, 0) | {"ai2d": 0.5, "realworldqa": 0.5, "mmmu": 0.5, "mathvista": 1 / 3}
    assert {name: task["score"] for name, task in table["tasks"].items()} == pytest.approx(
        scores | dict.fromkeys(SUBMITTED)
    )
    average = table["average"]
    assert average["interval"][0] < average["score"] == pytest.approx(sum(scores.values()) / 11)
    assert average["published"] == pytest.approx({"Molmo-72B": 0.812, "Molmo-7B-D": 0.773}, abs=5e-4)
    caveats = {name: "; ".join(task["caveats"]) for name, task in table["tasks"].items()}
    assert "validation split" in caveats["docvqa"] and "no judge model" in caveats["mathvista"]
    assert (
        caveats["chartqa"]
        == "--logit-bias is not the suite's; --max-tokens is not the suite's; "
        + "it ran on 2 items, not on the split's 2500"
    )
    for name, first in (("docvqa_test", {"questionId": 49153}), ("vqav2_test", {"question_id": 262148000})):
        assert json.loads((tmp_path / "out" / table["tasks"][name]["submission"]).read_text())[0] == first | {
            "answer": "B"
        }


def test_tasks_cut_one_image_each_in_its_own_way(tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        as_lines([{"question": "Q", "answer": "a", "image": str(DATA / "molmo/images/tall.png")}])
    )
    crops = {"few": ["--max-crops", 1], "usual": [], "more": ["--max-crops", 2]}
    tasks = "".join(
        f'[[tasks]]\nname = "{name}"\n' + (f"max_crops = {flag[1]}\n" if flag else "")
        for name, flag in crops.items()
    )
    (tmp_path / "mine.toml").write_text(
        f'[eval]\ndata = "rows.jsonl"\nmetric = "anls"\nmax_tokens = 3\n{tasks}'
    )
    common = ["eval", MOLMO, "--reproducible", "--logprobs"]
    shoal(*common, "--suite", tmp_path / "mine.toml", "--output", tmp_path / "all")
    for name, flag in crops.items():
        alone = [*common, "--data", tmp_path / "rows.jsonl", "--metric", "anls", "--max-tokens", 3, *flag]
        shoal(*alone, "--output", tmp_path / name)
        assert lines_of(tmp_path / "all" / name) == lines_of(tmp_path / name)
    assert len({lines_of(tmp_path / name)[0]["usage"]["prompt_tokens"] for name in crops}) == 3
    assert "nothing to run" in shoal(*alone, "--output", tmp_path / "all/more").stderr


def test_a_trained_model_is_killed_and_resumes_on_other_ranks(fetched, tmp_path, start):
    model = downloaded("HuggingFaceTB/SmolVLM-256M-Instruct")
    flags = [
        "eval",
        model,
        "--suite",
        "molmo",
        "--data",
        fetched[0],
        "--output",
        tmp_path / "out",
        "--do-image-splitting",
        "false",
    ]
    job = start(*command(*flags, "--max-num-seqs", 1))
    job.wait_until((tmp_path / "out/vqav2/summary.json").exists)
    job.clean_up()
    assert not (tmp_path / "out/summary.json").exists()

    done = shoal(*flags, ranks=2)
    assert "chartqa: nothing to run" in done.stderr
    assert re.search(
        r"^Average +of 11 tasks +[\d.]+\* +[\d.]+ to [\d.]+ +81\.2 +77\.3$", done.stdout, re.MULTILINE
    )
    assert "loaded" not in shoal(*flags).stderr
    table = json.loads((tmp_path / "out/summary.json").read_text())
    assert len(table["hardware"]) == 2 and not any(
        task["failed"] or task["comparable"] for task in table["tasks"].values()
    )
    assert table["average"]["score"] > 0.5
    for name, task in table["tasks"].items():
        journal = from_lines((tmp_path / "out" / name / "journal.jsonl").read_text())[1:]
        assert sorted(line["item"] for line in journal) == list(range(task["count"]))


def test_vlmevalkits_folder_serves_as_the_data(tmp_path):
    image = base64.b64encode(IMAGE.read_bytes()).decode()
    hinted = "Hint: Please answer the question.\nQuestion: How long?"
    tables = {
        "MMMU_DEV_VAL": [
            {"question": "Pet?", "A": "cat", "B": "dog", "answer": "B", "question_type": "multiple-choice"},
            {"question": "Grade?", "A": "", "B": "", "answer": "b", "question_type": "open"},
        ],
        "MathVista_MINI": [
            {
                "question": f"{hinted}\nChoices:\n(A) B\n(B) A",
                "choices": "['B', 'A']",
                "answer": "A",
                "answer_type": "text",
            },
            {"question": hinted, "choices": "", "answer": "[2014, 2016]", "answer_type": "list"},
        ],
        "RealWorldQA": [{"question": "Which way?", "A": "Left", "B": "Right", "C": "", "answer": "B"}],
    }
    for name, rows in tables.items():
        with (tmp_path / f"{name}.tsv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["index", "image", *rows[0]], delimiter="\t")
            writer.writeheader()
            writer.writerows({"index": i, "image": image} | row for i, row in enumerate(rows))
    flags = molmo_suite(tmp_path, tmp_path / "out")
    assert "has no data for ai2d, chartqa, vqav2, " in only_line(shoal(*flags, exit_code=2).stderr)
    table = report(*flags, "--task", "mmmu,mathvista,realworldqa")
    assert {name: task["score"] for name, task in table["tasks"].items() if task["count"]} == {
        "realworldqa": 1,
        "mmmu": 1,
        "mathvista": 0.5,
    }
    assert "leave out 8 tasks" in table["average"]["caveats"][0]
    assert prompts_in(tmp_path / "out/mathvista")[0].endswith(
        "a_okvqa_mc: How long?\nA: B\nB: A\n Assistant:"
    )
    assert prompts_in(tmp_path / "out/realworldqa")[0].endswith(
        "a_okvqa_mc: Which way?\nA: Left\nB: Right\n Assistant:"
    )


def test_a_suite_of_ones_own_as_it_was_stored(tmp_path):
    model = scripted_model(tmp_path / "model", ["4", "Paris"])
    folder = shutil.copytree(DATA / "suite-1", tmp_path / "elsewhere")
    table = report("eval", model, "--suite", folder / "suite.toml", "--output", tmp_path / "out")
    stored = json.loads((folder / "summary.json").read_text())
    assert all(table[key] == stored[key] for key in ("format_version", "suite", "average", "tasks"))
    assert [(it["score"], it["published"], it["comparable"]) for it in table["tasks"].values()] == [
        (0.5, {"Ours": 0.425}, True),
        (1, {"Ours": 0.005}, False),
        (None, {}, False),
    ]
    assert prompts_in(tmp_path / "out/sums")[0] == f"[system]Be brief.[user]{cue(0)}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[task]]\nname = "a"', "unknown key 'task'; did you mean 'tasks'?"),
        (
            '[[tasks]]\nname = "a"\npublishd = 5',
            "mine.toml:3: unknown key 'publishd'; did you mean 'published'?",
        ),
        (
            '[[tasks]]\nname = "a"\nmax_token = 5',
            "mine.toml:3: unknown key 'max_token'; did you mean 'max_tokens'?",
        ),
        ('[[tasks]]\nname = "a"\npublished = 0.96', "mine.toml:3: published is in percent; write 96 for"),
        ('[[tasks]]\nname = "../a"', 'mine.toml:1: a task cannot be named "../a"'),
        ('tasks = ["arc", "arc"]', "two tasks are named arc"),
        (
            'tasks = ["gsm9k"]',
            "mine.toml:1: there is no task 'gsm9k'; give a .toml file, or one of: ai2d, arc,",
        ),
        (
            '[[tasks]]\nname = "a"\nquantize = "nf4"\n[[tasks]]\nname = "b"',
            "the tasks a and b differ in --quantize",
        ),
        ('[[tasks]]\nname = "a"\nfigure = "recall"', "the task a: its figure must be one of: anls"),
    ],
)
def test_a_mistake_in_a_suite_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    (tmp_path / "rows.jsonl").write_text(as_lines([{"question": "Q", "answer": "a"}]))
    flags = [
        "--suite",
        tmp_path / "mine.toml",
        "--data",
        tmp_path / "rows.jsonl",
        "--metric",
        "anls",
        "--output",
        tmp_path / "out",
    ]
    assert message in only_line(shoal("eval", GEMMA, *flags, exit_code=2).stderr)
