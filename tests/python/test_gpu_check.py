"""scripts/gpu-check.sh never passes without a GPU, and its judge of the references can fail."""

import subprocess
from pathlib import Path

from harness import BIN, DATA, GEMMA, as_lines, from_lines, generate

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-check.sh"


def run(*words):
    return subprocess.run(words, capture_output=True, text=True, errors="replace")


def test_without_a_gpu_stages_fail_and_gather_in_one_report(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = tmp_path / "my check"
    assert run(SCRIPT, "--folder", folder).returncode == 1
    assert run(SCRIPT, "--folder", folder, "suites", "full-size").returncode == 1
    report = (folder / "report.txt").read_text()
    for line in ["host        FAILED", "suites      FAILED", "kernels     not run", "full-size   SKIPPED"]:
        assert line in report
    assert "--device cuda finds no GPU" in report


def test_an_unknown_stage_is_refused_by_name():
    done = run(SCRIPT, "kernel")
    assert (done.returncode, "no stage or option 'kernel'" in done.stderr) == (2, True)


def test_the_reference_check_notices_a_small_error(tmp_path):
    check, results_file = BIN / "reference-check", tmp_path / "results.jsonl"
    results = generate(GEMMA, from_lines(run(check, "requests", DATA / "gemma3").stdout))

    def verdicts():
        results_file.write_text(as_lines(results))
        return [
            run(check, precision, DATA / "gemma3", results_file).returncode for precision in ["f32", "fast"]
        ]

    assert verdicts() == [0, 0]
    results[-1]["top_logprobs"][-1][-1][1] += 0.001
    assert verdicts() == [1, 0]
    results.pop()
    assert verdicts() == [1, 1]
