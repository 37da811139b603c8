"""The shipped text tasks against lm-evaluation-harness, item by item, on a trained model."""

import os

import datasets
import lm_eval
import lm_eval.tasks
import pytest
from benchmarks import hub_of, write_text_benchmarks
from evaluations import fetch, prompts_in
from harness import REAL_MODEL, from_lines, shoal
from lm_eval.models.huggingface import HFLM

ITEMS = int(os.environ.get("SHOAL_HARNESS_ITEMS", 4))
THEIR_NAMES = {
    "gsm8k": ["gsm8k"],
    "arc": ["arc_challenge"],
    "mmlu": ["mmlu_abstract_algebra", "mmlu_us_foreign_policy"],
    "hellaswag": ["hellaswag"],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The folder that `shoal fetch` filled, and the rows that the Hub had."""
    folder = tmp_path_factory.mktemp("text")
    with hub_of(folder / "hub") as address:
        tables = write_text_benchmarks(folder / "hub", ITEMS)
        fetch(folder, address, *THEIR_NAMES)
    return folder / "data", tables


@pytest.fixture(scope="module")
def harness(real_model, data):
    """Runs its own tasks, on those rows in place of the Hub's."""

    def load_dataset(path, name=None, **_):
        subset = "all" if path == "cais/mmlu" else name or "data"
        splits = {
            key.rpartition("/")[2]: datasets.Dataset.from_list(
                [row for row in rows if row.get("subject", name) == name]
            )
            for key, rows in data[1].items()
            if key.startswith(f"{path}/{subset}/")
        }
        return datasets.DatasetDict(splits)

    folders = [
        os.path.join(os.path.dirname(lm_eval.tasks.__file__), it)
        for it in ("gsm8k", "arc", "mmlu/default", "hellaswag")
    ]
    manager = lm_eval.tasks.TaskManager(include_path=folders, include_defaults=False)
    model = HFLM(str(real_model), dtype="float32", device="cpu")

    def run(task, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(datasets, "load_dataset", load_dataset)
            found = lm_eval.simple_evaluate(
                model, tasks=THEIR_NAMES[task], task_manager=manager, bootstrap_iters=0, **options
            )
        return [sample for name in THEIR_NAMES[task] for sample in found["samples"][name]]

    return run


def ours(data, folder, task, *flags):
    """The predictions, and the prompts as the model saw them."""
    shoal(
        "eval",
        REAL_MODEL,
        "--precision",
        "f32",
        "--task",
        task,
        "--data",
        data[0],
        "--output",
        folder,
        *flags,
    )
    return from_lines((folder / "predictions.jsonl").read_text()), prompts_in(folder)


@pytest.mark.parametrize(
    ("task", "shots", "is_chat"),
    [
        ("arc", 0, False),
        ("arc", 6, False),
        ("mmlu", 5, False),
        ("mmlu", 1, True),
        ("hellaswag", 0, False),
        ("hellaswag", 2, False),
    ],
)
def test_choices_have_the_same_likelihoods(data, harness, tmp_path, task, shots, is_chat):
    theirs = harness(task, num_fewshot=shots, apply_chat_template=is_chat)
    lines, prompts = ours(data, tmp_path, task, "--num-fewshot", shots, f"--raw={str(not is_chat).lower()}")
    assert [it.rstrip() for it in prompts] == [sample["arguments"][0][0].rstrip() for sample in theirs]
    for line, sample in zip(lines, theirs, strict=True):
        assert line["log_likelihoods"] == pytest.approx([it[0] for it in sample["filtered_resps"]], abs=2e-3)
        assert line["score"] == sample["acc"]
        assert line["multiple_choice_norm"] == sample.get("acc_norm", sample["acc"])
    gaps = [
        abs(our - their[0])
        for line, sample in zip(lines, theirs, strict=True)
        for our, their in zip(line["log_likelihoods"], sample["filtered_resps"], strict=True)
    ]
    right = sum(line["score"] for line in lines)
    print(f"\n{task}, {shots}-shot: {right:g} of {ITEMS} right; largest gap {max(gaps):.1e}")


def test_gsm8k_has_the_same_outputs_and_both_scores(data, harness, tmp_path):
    samples = harness("gsm8k", gen_kwargs={"max_gen_toks": 40})
    strict, flexible = (
        [it for it in samples if it["filter"] == name] for name in ("strict-match", "flexible-extract")
    )
    lines, prompts = ours(data, tmp_path, "gsm8k", "--max-tokens", 40)
    assert prompts == [sample["arguments"][0][0] for sample in strict]
    assert [line["text"] for line in lines] == [sample["resps"][0][0] for sample in strict]
    assert [line["score"] for line in lines] == [sample["exact_match"] for sample in strict]
    assert [line["flexible_extract"] for line in lines] == [sample["exact_match"] for sample in flexible]
    assert any(line["score"] == 1 for line in lines)
    print(f"\ngsm8k: {sum(line['score'] for line in lines):g} of {ITEMS} right")
