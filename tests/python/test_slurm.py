"""The sbatch script and the launcher under a real SLURM, which the test starts on its own nodes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid

import pytest
from evaluations import journal_items, sampled_run, summary_in
from harness import BIN, GEMMA, MOLMO, ROOT, SHOAL_RUN, as_lines, from_lines, generate, shoal
from jobs import PATIENCE, QUICK_TO_GIVE_UP, long_requests, marked_processes, wait_for
from references import assert_matches_upstream, requests_of

SCRIPT = ROOT / "launcher/slurm/generate.sbatch"
REQUESTS = long_requests(24, tokens=100)

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/%n
TmpFS={0}/%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=other Nodes=ALL
"""


class Slurm:
    def __init__(self, nodes, folder):
        self.nodes, self.folder = nodes, folder
        self.mark = uuid.uuid4().hex
        self.environment = {name: value for name, value in nodes.environment.items() if "rsh" not in name}
        self.environment |= {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "SHOAL_TEST_MARK": self.mark,
            "SHOAL_PROGRAM": str(BIN / "shoal"),
        }
        self.daemons = []

    def start(self):
        folder = self.folder
        (folder / "state").mkdir()
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null,/dev/zero\n")
        self.run("mungekey", "--create", f"--keyfile={folder}/key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("pid", "log", "seed")]
        self._start_daemon(
            "node1",
            "munged",
            "--foreground",
            "--force",
            f"--key-file={folder}/key",
            f"--socket={folder}/munge.sock",
            *files,
        )
        wait_for((folder / "munge.sock").exists)
        self._start_daemon("node1", "slurmctld", "-D", "-c")
        for node in ("node1", "node2"):
            self._start_daemon(node, "slurmd", "-D")
        wait_for(
            lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%t %D", check=False).split() == ["idle", "2"]
        )

    def _start_daemon(self, node, *words):
        with (self.folder / f"{words[0]}-{node}.log").open("w") as log:
            self.daemons.append(
                subprocess.Popen([*self.nodes.on(node), *words], env=self.environment, stdout=log, stderr=log)
            )

    def stop(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()

    def run(self, *words, check=True, cwd=None):
        words = [*self.nodes.on("node1"), *map(str, words)]
        done = subprocess.run(
            words, env=self.environment, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, folder, *words):
        return self.run("sbatch", "--parsable", "--nodes=2", "--output=job.log", *words, cwd=folder).strip()

    def describe(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", job)))

    def wait_until_done(self):
        """A job that is queued again would wait two minutes."""

        hurried = set()

        def is_empty():
            jobs = [line.split() for line in self.run("squeue", "-h", "-o", "%i %T %r").splitlines()]
            for job, state, reason, *_ in jobs:
                if (state, reason) == ("PENDING", "BeginTime") and job not in hurried:
                    hurried.add(job)  # but not into the second in which its credential was revoked
                    self.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")
            return not jobs

        wait_for(is_empty)
        wait_for(lambda: not self.ranks())

    def ranks(self):
        processes = marked_processes(self.mark).items()
        return {int(variables["PMIX_RANK"]): pid for pid, variables in processes if "PMIX_RANK" in variables}


@pytest.fixture(scope="module")
def slurm(nodes, tmp_path_factory):
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(program):
            pytest.skip(f"no SLURM: {program} is not installed")
    cluster = Slurm(nodes, tmp_path_factory.mktemp("slurm"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def files(folder, model, requests):
    (folder / "my requests.jsonl").write_text(as_lines(requests))
    return [
        "--device",
        "cpu",
        "--precision",
        "f32",
        "--model",
        model,
        "--input",
        "my requests.jsonl",
        "--output",
        "out.jsonl",
    ]


def results_in(folder):
    return from_lines((folder / "out.jsonl").read_text())


def test_the_script_runs_a_rank_per_gpu_on_two_nodes(slurm, tmp_path):
    flags = files(tmp_path, MOLMO, requests_of("molmo"))
    job = slurm.submit(tmp_path, "--gres=gpu:2", SCRIPT, *flags, "--rank-stats", "stats.json")
    slurm.wait_until_done()
    assert slurm.describe(job)["ExitCode"] == "0:0", (tmp_path / "job.log").read_text()
    assert_matches_upstream("molmo", results_in(tmp_path))
    hosts = [rank["host"] for rank in json.loads((tmp_path / "stats.json").read_text())["ranks"]]
    assert hosts == ["node1", "node1", "node2", "node2"]


@pytest.mark.parametrize("may_requeue", [True, False])
def test_gpus_without_cpus_get_them(slurm, tmp_path, may_requeue):
    options = ["--gpus-per-node=2", *([] if may_requeue else ["--no-requeue"])]
    job = slurm.submit(tmp_path, *options, SCRIPT, *files(tmp_path, GEMMA, REQUESTS[:2]))
    slurm.wait_until_done()
    last, log = slurm.describe(int(job) + (not may_requeue)), (tmp_path / "job.log").read_text()
    assert (last["ExitCode"], last["NumCPUs"]) == ("0:0", "8"), log
    assert "on 4 ranks" in log and "warning" not in log
    assert results_in(tmp_path) == generate(GEMMA, REQUESTS[:2])


def test_bad_input_is_not_queued_again(slurm, tmp_path):
    job = slurm.submit(tmp_path, "--ntasks=4", SCRIPT, *files(tmp_path, tmp_path, []))
    slurm.wait_until_done()
    log = (tmp_path / "job.log").read_text()
    assert [slurm.describe(job)[key] for key in ("ExitCode", "Restarts")] == ["2:0", "0"], log
    assert "no config.json" in log.splitlines()[-1]


def test_a_crash_at_the_start_is_tried_again(slurm, tmp_path):
    crashes_once = tmp_path / "shoal"
    crashes_once.write_text(
        f'#!/bin/sh\n[ "$SLURM_PROCID" = 1 ] && mkdir {tmp_path}/crashed && kill -SEGV $$\n'
        f'exec {BIN}/shoal "$@"\n'
    )
    crashes_once.chmod(0o755)
    words = [*SHOAL_RUN, "--shoal", crashes_once, "-n", 2, "doctor", "--device", "cpu", "--json"]
    assert len(json.loads(slurm.run("salloc", "--nodes=2", *words))["ranks"]) == 2
    assert (tmp_path / "crashed").exists()


def submit_and_await_a_result(slurm, folder, *options):
    flags = [*files(folder, GEMMA, REQUESTS), "--max-num-seqs", 1, "--pp", 2, *QUICK_TO_GIVE_UP]
    job = slurm.submit(folder, *options, SCRIPT, *flags)
    wait_for(lambda: (folder / "out.jsonl").exists() and "\n" in (folder / "out.jsonl").read_text())
    return job


def assert_resumed_to_the_end(slurm, folder):
    slurm.wait_until_done()
    log = (folder / "job.log").read_text()
    assert "resuming after" in log, log
    assert results_in(folder) == generate(GEMMA, REQUESTS)
    return log


def test_a_drained_job_is_queued_again(slurm, tmp_path):
    job = submit_and_await_a_result(slurm, tmp_path)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    assert "stopped by SIGUSR1" in assert_resumed_to_the_end(slurm, tmp_path)
    assert [slurm.describe(job)[key] for key in ("ExitCode", "Restarts")] == ["0:0", "1"]


def test_a_drained_suite_is_queued_again_and_scores_as_an_unbroken_one(slurm, tmp_path):
    flags = sampled_run(tmp_path, 200, "--max-num-seqs", 2)
    # The second task's folder is `out`.
    (tmp_path / "two.toml").write_text('[[tasks]]\nname = "first"\nlimit = 3\n[[tasks]]\nname = "out"')
    suite = ["--suite", tmp_path / "two.toml", "--output", tmp_path]
    job = slurm.submit(tmp_path, SCRIPT.with_name("eval.sbatch"), *flags[1:], *suite)
    wait_for(lambda: journal_items(tmp_path))
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_until_done()
    assert [slurm.describe(job)[key] for key in ("ExitCode", "Restarts")] == ["0:0", "1"]
    assert sorted(journal_items(tmp_path)) == list(range(200))
    summary = summary_in(tmp_path)
    assert 0 < summary["resumed"] < 200
    shoal(*flags, "--output", tmp_path / "unbroken/out")
    assert summary["metrics"] == summary_in(tmp_path / "unbroken")["metrics"]
    tasks = json.loads((tmp_path / "summary.json").read_text())["tasks"]
    assert (tasks["first"]["count"], tasks["out"]["score"]) == (3, summary["metrics"]["cer"])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_job_that_lost_a_rank_is_resubmitted_where_requeuing_is_forbidden(slurm, tmp_path, how):
    options = [
        "--no-requeue",
        "--partition=other",
        "--time=17",
        "--gres=gpu:1",
        "--cpus-per-task=2",
        "--mem=900M",
    ]
    job = submit_and_await_a_result(slurm, tmp_path, *options)
    os.kill(slurm.ranks()[1], how)
    assert "rank 1 on node2" in assert_resumed_to_the_end(slurm, tmp_path)
    first, second = slurm.describe(job), slurm.describe(int(job) + 1)
    assert (first["ExitCode"], second["ExitCode"]) == ("75:0", "0:0")
    for key in ("Partition", "TimeLimit", "TresPerNode", "NumNodes", "CPUs/Task", "MinMemoryNode", "StdOut"):
        assert first[key] == second[key]


def test_a_cancelled_job_stays_cancelled(slurm, tmp_path):
    job = submit_and_await_a_result(slurm, tmp_path)
    slurm.run("scancel", job)
    slurm.wait_until_done()
    assert [slurm.describe(job)[key] for key in ("JobState", "Restarts")] == ["CANCELLED", "0"]
    assert len(results_in(tmp_path)) < len(REQUESTS)


@pytest.mark.parametrize(
    ("options", "hosts"),
    [
        (["-n", 3], "112"),
        (["-n", 1], "1"),
        (["-n", 10], "1111122222"),
        (["--hosts", "node2:2,node1:1"], "221"),
        (["-n", 4, "--launcher", "mpirun"], "1122"),
    ],
    ids=str,
)
def test_the_launcher_places_ranks_in_an_allocation(slurm, options, hosts):
    allocation = ["salloc", "--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=4"]
    found = json.loads(slurm.run(*allocation, *SHOAL_RUN, *options, "doctor", "--device", "cpu", "--json"))
    assert "".join(rank["host"][-1] for rank in found["ranks"]) == hosts


def test_a_sweep_takes_its_ranks_from_the_allocation(slurm, tmp_path):
    work = ["--model", GEMMA, "--device", "cpu", "--input-len", 2, "--output-len", 2]
    work += ["--modes", "strong", "--repeats", 1]
    sweep = [sys.executable, ROOT / "bench/sweep.py", *work, "--ranks", 2, "--output", tmp_path]
    slurm.run("salloc", "--nodes=2", "--ntasks-per-node=2", *sweep)
    results = [json.loads(file.read_text()) for file in sorted((tmp_path / "jobs").glob("*.json"))]
    assert [(result["tp"], result["pp"], len(result["ranks"])) for result in results] == [
        (1, 2, 2),
        (2, 1, 2),
    ]


def test_python_starts_its_ranks_in_the_allocation(slurm, tmp_path):
    (tmp_path / "job.py").write_text(f"""import shoal
llm = shoal.LLM({str(GEMMA)!r}, tensor_parallel_size=2, device="cpu", dtype="float32")
params = shoal.SamplingParams(temperature=0, max_tokens=5, ignore_eos=True)
print(llm.generate({{"prompt_token_ids": [2, 10]}}, params)[0].outputs[0].token_ids)""")
    slurm.submit(tmp_path, "--wrap", f"PYTHONPATH={BIN.parent / 'python'} {sys.executable} job.py")
    slurm.wait_until_done()
    [expected] = generate(
        GEMMA, [{"input_ids": [2, 10], "max_tokens": 5, "temperature": 0, "ignore_eos": True}]
    )
    log = (tmp_path / "job.log").read_text()
    assert str(expected["token_ids"]) in log and "on 2 ranks" in log, log
