"""scripts/gpu-check.sh never passes without a GPU, keeps to its time, and reports whatever goes wrong."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import bitsandbytes_peer
import pytest
from harness import BIN, COGWAM, DATA, GEMMA, ROOT, act, as_lines, from_lines, generate, shoal

SCRIPT = ROOT / "scripts/gpu-check.sh"
REFERENCE_CHECK = BIN / "reference-check"
STORED = ["molmo", "gemma3", "qwen3_5", "cogvlm", "paddleocr-vl", "cogwam"]
QUICK = ["host", "references", "reproducible", "kernels", "bitsandbytes", "synth", "full-size", "suites"]
# A program of a mock bundle. It logs its call, does what the test asks, and otherwise succeeds.
MOCK = """#!/usr/bin/env bash
call="${0##*/} $*"
echo "$call" >>"$CALLS"
hang() { echo "about to hang"; echo $$ >>"$CALLS.hung"; trap '' TERM; exec sleep 100; }
result=same
eval "$MISBEHAVIOUR"
[[ $call != device-test* ]] || echo "[  PASSED  ] 1 test."
while (($# > 0)); do
  [[ $1 != --output ]] || if [[ $call == *synth* ]]; then mkdir "$2"; else echo $result >"$2"; fi
  shift
done
"""


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", **options)


class MockBundle:
    """The real scripts around mock programs, unpacked in the build folder of a checkout."""

    def __init__(self, tmp_path):
        self.checkout, self.folder, self.log = (
            tmp_path / "checkout",
            tmp_path / "my check",
            tmp_path / "calls",
        )
        root = self.checkout / "build/shoal"
        shutil.copytree(ROOT / "scripts", root / "scripts")
        for name in [*STORED[:3], "generated-references/llama"]:
            (root / "tests/data" / name).mkdir(parents=True)
        for name in STORED[3:]:
            (self.checkout / "tests/data" / name).mkdir(parents=True)
        (root / "tests/data/generated-references/llama/flags").write_text("--quantize\nnf4\n")
        (root / "bin").mkdir()
        programs = [
            "shoal",
            "reference-check",
            "device-test",
            "gpu-kernel-bench",
            "gpu-model-bench",
            "mpirun",
        ]
        for name in [*programs, "python3"]:
            (root / "bin" / name).write_text(MOCK)
            (root / "bin" / name).chmod(0o755)
        shutil.copy(ROOT / "scripts/run-bundled.sh", root / "run")
        self.command = [root / "scripts/gpu-check.sh", "--folder", self.folder]
        self.environment = os.environ | {"CALLS": str(self.log), "PATH": f"{root}/bin:{os.environ['PATH']}"}

    def start(self, *words, misbehaviour=""):
        return subprocess.Popen(
            list(map(str, [*self.command, *words])),
            env=self.environment | {"MISBEHAVIOUR": misbehaviour},
            cwd=self.checkout.parent,
            stdout=subprocess.DEVNULL,
        )

    def check(self, *words, **options):
        return self.start(*words, **options).wait(timeout=120)

    def report(self):
        file = self.folder / "report.txt"
        return file.read_text() if file.exists() else ""

    def summary(self):
        return self.report().split("=====")[0]

    def verdicts(self):
        return dict(re.findall(r"^([a-z-]+) {2,}([^(\n]*[^( \n])", self.summary(), re.MULTILINE))

    def calls(self, start):
        return [line for line in self.log.read_text().splitlines() if line.startswith(start)]

    def survivors(self):
        """Of the programs that hung."""
        pids = [int(pid) for pid in self.log.with_suffix(".hung").read_text().split()]
        return [pid for pid in pids if "sleep" in run("cat", f"/proc/{pid}/cmdline").stdout]


@pytest.fixture
def bundle(tmp_path):
    return MockBundle(tmp_path)


def test_without_a_gpu_stages_fail_and_gather_in_one_report(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = tmp_path / "my check"
    assert run(SCRIPT, "--folder", folder).returncode == 1
    assert run(SCRIPT, "--folder", folder, "suites", "full-size").returncode == 1
    report = (folder / "report.txt").read_text()
    for line in ["host +FAILED", "suites +FAILED", "kernels +not run", "full-size +SKIPPED"]:
        assert re.search(line, report)
    assert "--device cuda finds no GPU" in report


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["kernel"], "no stage or option 'kernel'"),
        (["quick", "memcheck"], "no time for the stage memcheck"),
        (["--layers", "0"], "--layers needs a positive number"),
        (["--data", "absent"], "--data absent: no such folder"),
        (["--seconds", "60"], "--seconds needs quick"),
    ],
)
def test_bad_usage_is_refused_by_name(words, message):
    done = run(SCRIPT, *words)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_quick_runs_every_reference_without_mpi_and_with_a_fresh_tuning_cache(bundle):
    stale = bundle.folder / "cache/shoal/tuning/table"
    stale.parent.mkdir(parents=True)
    stale.touch()
    assert bundle.check("quick", "--layers", 5, misbehaviour='echo "cache $XDG_CACHE_HOME" >>"$CALLS"') == 0
    assert [stage for stage, verdict in bundle.verdicts().items() if verdict == "passed"] == QUICK
    assert not bundle.calls("mpirun")
    for precision in ["f32", "fast"]:
        judged = {Path(call.split()[2]).name for call in bundle.calls(f"reference-check {precision}")}
        assert judged == {*STORED, "llama"}
    assert all("cogwam" in call for call in bundle.calls("shoal act")) and bundle.calls("shoal act")
    assert sum(call.endswith("--quantize nf4") for call in bundle.calls("shoal generate")) == 2
    assert bundle.calls("shoal synth")[0].endswith("--layers 5")
    assert "the model has 5 layers" in bundle.summary()
    assert set(bundle.calls("cache")) == {f"cache {bundle.folder}/cache"} and not stale.exists()


def test_failures_and_self_check_warnings_hide_no_later_case(bundle):
    misbehaviour = """case $call in
      *"--prompt Hi"*) exit 70 ;;
      "shoal generate"*gemma3*fast*) echo "a detail"; echo "shoal: error: illegal address"; exit 75 ;;
      "reference-check f32"*cogvlm*) exit 1 ;;
      gpu-kernel-bench*) echo "shoal: warning: self-check of multiply_few failed" ;;
      gpu-model-bench*) echo "shoal: self-check passed" ;;
      *"--max-num-batched-tokens 7"*) result=other ;;
      python3*bitsandbytes*) echo "not timed: torch is not installed" ;;
    esac"""
    assert bundle.check("quick", misbehaviour=misbehaviour) == 1
    assert re.findall("FAILED: (.*)", bundle.summary()) == [
        "one token: exit code 70",
        "gemma3, tp 1, pp 1, fast: shoal: error: illegal address",
        "cogvlm, tp 1, pp 1, f32: exit code 1",
        "molmo, tp 1, pp 1, in small steps: error: the results differ from the first ones",
        "Molmo-72B's shapes: shoal: warning: self-check of multiply_few failed",
    ]
    assert [bundle.verdicts()[stage] for stage in QUICK] == 4 * ["FAILED"] + ["not timed"] + 3 * ["passed"]
    assert "a detail" in bundle.report() and "torch is not installed" in bundle.summary()
    assert any("llama" in call for call in bundle.calls("reference-check f32"))


def test_a_missing_reference_is_named_and_data_supplies_it(bundle, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (bundle.checkout / "tests/data/cogwam").rename(tmp_path / "elsewhere/cogwam")
    assert bundle.check("quick", "references") == 1
    assert bundle.verdicts()["references"] == "INCOMPLETE"
    assert re.findall(r"NOT CHECKED: (\S+)", bundle.summary()) == ["cogwam"]
    assert bundle.check("quick", "references", "--data", "elsewhere") == 0
    assert "NOT CHECKED" not in bundle.report()


def test_hung_programs_starve_neither_later_cases_nor_later_stages(bundle):
    misbehaviour = (
        'case $call in "shoal generate"*gemma3*f32* | gpu-kernel-bench* | device-test*) hang ;; esac'
    )
    start = time.monotonic()
    assert bundle.check("quick", "--seconds", 45, misbehaviour=misbehaviour) == 1
    assert time.monotonic() - start < 45
    verdicts = bundle.verdicts()
    assert verdicts["kernels"] == verdicts["suites"] == "FAILED: out of time"
    assert verdicts["full-size"] == "passed"
    assert "FAILED: gemma3, tp 1, pp 1, f32: out of time" in bundle.summary()
    assert any("llama" in call for call in bundle.calls("reference-check f32"))
    assert bundle.report().count("about to hang") == 3
    assert not bundle.survivors()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_killed_check_leaves_a_report_without_earlier_verdicts(bundle, ending):
    stages = ["quick", "host", "kernels", "synth"]
    assert bundle.check(*stages) == 0
    process = bundle.start(*stages, misbehaviour="[[ $call != gpu-kernel-bench* ]] || hang")
    deadline = time.monotonic() + 30
    signs = ["stopped during: Molmo-72B's shapes", "about to hang"]
    while not all(sign in bundle.report() for sign in signs) and time.monotonic() < deadline:
        time.sleep(0.1)
    process.send_signal(ending)
    process.wait(timeout=30)
    time.sleep(0.2)
    survivors = bundle.survivors()
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    assert ending == signal.SIGKILL or not survivors
    assert [bundle.verdicts()[stage] for stage in stages[1:]] == ["passed", "interrupted", "not run"]
    assert all(sign in bundle.report() for sign in signs)


def verdicts_on(results, reference, tmp_path):
    """The exit codes for f32 and for fast."""
    file = tmp_path / "results.jsonl"
    file.write_text(as_lines(results))
    return [run(REFERENCE_CHECK, precision, reference, file).returncode for precision in ["f32", "fast"]]


def requests_for(reference):
    return from_lines(run(REFERENCE_CHECK, "requests", reference).stdout)


def test_the_reference_check_notices_a_small_error(tmp_path):
    reference = DATA / "gemma3"
    results = generate(GEMMA, requests_for(reference))
    assert verdicts_on(results, reference, tmp_path) == [0, 0]
    results[-1]["top_logprobs"][-1][-1][1] += 0.001
    assert verdicts_on(results, reference, tmp_path) == [1, 0]
    results.pop()
    assert verdicts_on(results, reference, tmp_path) == [1, 1]


def test_the_reference_check_notices_a_wrong_action_or_plan(tmp_path):
    reference = DATA / "cogwam"
    results = act(COGWAM, requests_for(reference), precision="fast")
    assert verdicts_on(results, reference, tmp_path)[1] == 0
    results[-1]["actions"][-1][-1] += 0.1
    assert verdicts_on(results, reference, tmp_path)[1] == 1
    results = act(COGWAM, requests_for(reference))
    assert verdicts_on(results, reference, tmp_path)[0] == 0
    for change in [{"planner_text": "other"}, {"actions": results[0]["actions"][1:]}]:
        assert verdicts_on([results[0] | change, *results[1:]], reference, tmp_path)[0] == 1
    results[-1]["actions"][-1][-1] += 0.002
    assert verdicts_on(results, reference, tmp_path)[0] == 1


def test_every_model_type_has_a_reference_that_the_cpu_matches(tmp_path):
    written = tmp_path / "written"
    subprocess.run([sys.executable, ROOT / "tests/references/write_references.py", written], check=True)
    for reference in written.iterdir():
        flags = (reference / "flags").read_text().split() if (reference / "flags").exists() else []
        results = generate(reference / "model", requests_for(reference), *flags)
        assert verdicts_on(results, reference, tmp_path) == [0, 0], reference.name
        if flags:
            unquantized = generate(reference / "model", requests_for(reference))
            assert verdicts_on(unquantized, reference, tmp_path) == [1, 1], reference.name

    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    refusal = shoal("synth", "--model", tmp_path / "config.json", "--output", tmp_path / "none", exit_code=2)
    supported = set(re.findall(r"\w+", refusal.stderr.split("the supported model types are")[1]))
    configs = [json.loads(file.read_text()) for file in written.glob("*/model/config.json")]
    stored = {"molmo", "gemma3_text", "qwen3_5", "cogvlm", "paddleocr_vl", "cogwam"}
    assert supported == stored | {config["model_type"] for config in configs}


def test_bitsandbytes_is_timed_at_the_rows_of_the_kernel_bench():
    ours = run(BIN / "gpu-kernel-bench", env=os.environ | {"SHOAL_CUDA_LIBRARY": "libshoal_cuda_emulated.so"})
    theirs = run(sys.executable, bitsandbytes_peer.__file__, "--rehearse")
    assert (ours.returncode, theirs.returncode) == (0, 0), ours.stderr + theirs.stderr
    # A rehearsal has dashes for figures, and the kernel bench divides its token counts from 256 on by 64.
    our_rows, their_rows = (
        bitsandbytes_peer.shoal_microseconds(done.stdout.replace(" - ", " 1.5 ")) for done in (ours, theirs)
    )
    assert len(their_rows) == len(bitsandbytes_peer.SHAPES) * len(bitsandbytes_peer.TOKENS)
    assert our_rows == {(name, count if count < 256 else count // 64): 1.5 for name, count in their_rows}


def test_a_row_of_bitsandbytes_holds_its_rates_and_our_speed_up():
    cells = bitsandbytes_peer.row("output", 16, 50e-6, 35_000_000, ours=20).split()
    assert cells == ["output", "16", "50.0", "700", "42.9", "20.0", "2.50"]
