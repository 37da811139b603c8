"""lm-evaluation-harness scores a trained model through the server as it does through transformers."""

import json

import lm_eval
import numpy as np
from harness import as_lines
from lm_eval.tasks import TaskManager

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a kind of cheese"]),
    ("Water freezes at zero degrees", ["Celsius", "Kelvin", "of separation"]),
    ("In Köln, people greet you with", ["Guten Tag", "こんにちは", "nothing at all.\n\nEver"]),
    ("One, two, three,", ["four, five", "seven", "go!"]),
]


def write_task(folder):
    items = [{"question": question, "choices": choices} for question, choices in QUESTIONS]
    (folder / "items.jsonl").write_text(as_lines(items))
    source = {"data_files": {"test": str(folder / "items.jsonl")}, "cache_dir": str(folder)}
    task = {"task": "endings", "dataset_path": "json", "dataset_kwargs": source, "test_split": "test"}
    task |= {"output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    task |= {"doc_to_text": "{{question}}", "doc_to_choice": "{{choices}}", "doc_to_target": 0}
    (folder / "endings.yaml").write_text(json.dumps(task))


def test_log_likelihoods_equal_those_of_the_hf_back_end(real_model, serve, tmp_path, monkeypatch):
    write_task(tmp_path)
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    server = serve(real_model, tp=2)

    def scores(back_end, **arguments):
        tasks = TaskManager(include_path=str(tmp_path), include_defaults=False)
        run = lm_eval.simple_evaluate(
            back_end, arguments, ["endings"], task_manager=tasks, device="cpu", batch_size=4
        )
        return np.array([sample["filtered_resps"] for sample in run["samples"]["endings"]], dtype=float)

    ours = scores("local-completions", model=str(real_model), base_url=server.url + "/v1/completions")
    theirs = scores("hf", pretrained=str(real_model), dtype="float32")
    print(f"largest difference: {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours[..., 0], theirs[..., 0], atol=2e-4, rtol=0)
    assert (ours[..., 1] == theirs[..., 1]).all() and set(ours[..., 1].flat) == {0, 1}  # whether greedy
