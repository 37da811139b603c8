"""`shoal-run` on one host, and the commands that it makes for others."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from harness import BIN, GEMMA, MOLMO, REAL_MODEL, SHOAL_RUN, TIMEOUT, only_line, shoal
from jobs import SERVING, marked_processes, wait_for

ASKING = ["generate", "--device", "cpu", "--model", GEMMA, "--max-tokens", 1]


def shoal_run(*words, exit_code=0, stdin="", **variables):
    words = [str(word) for word in [*SHOAL_RUN, *words]]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, env=os.environ | variables, timeout=TIMEOUT
    )
    assert done.returncode == exit_code, done.stderr
    return done


def dry_run(*options, flags=(), **variables):
    """The launcher's part of the command."""
    words = shlex.split(shoal_run("--dry-run", *options, *ASKING, *flags, **variables).stdout)
    return " ".join(words[: words.index(str(BIN / "shoal"))]) + " "


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, code):
        (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "prompt", ["""a  'b' "c" $HOME `d` \\ * é;\n""", ":", "", "--mca", "-n", "--dry-run"]
)
def test_arguments_pass_unchanged(prompt):
    words = [
        *ASKING,
        "--temperature",
        0,
        "--precision",
        "f32",
        "--raw",
        "--return-prompt-ids",
        "--prompt",
        prompt,
    ]
    expected = shoal(*words).stdout
    assert shoal_run("-n", 2, *words).stdout == expected
    printed = shoal_run("-n", 2, "--dry-run", *words).stdout
    assert subprocess.run(["sh", "-c", printed], capture_output=True, text=True).stdout == expected


def test_ranks_are_unbound_and_may_outnumber_the_cores(monkeypatch):
    for name in (
        "OMPI_MCA_hwloc_base_binding_policy",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "OMPI_ALLOW_RUN_AS_ROOT",
    ):
        monkeypatch.delenv(name)
    own = json.loads(shoal("doctor", "--json").stdout)["ranks"][0]["cpus"]
    for count in (2, min(os.cpu_count() + 1, 9)):
        ranks = json.loads(shoal_run("-n", count, "doctor", "--device", "cpu", "--json").stdout)["ranks"]
        assert [rank["cpus"] for rank in ranks] == count * [own]


def test_exit_codes_pass_through_without_open_mpis_banners():
    assert "---" not in shoal_run("-n", 2, *ASKING, "--input", "-", stdin="{}\n", exit_code=1).stderr
    for flags, complaint in [(["--tp", 3, "--prompt", "Hi"], "--tp 3 needs"), (["--tq", 3], "--tq")]:
        line = only_line(shoal_run("-n", 2, *ASKING, *flags, exit_code=2).stderr)
        assert complaint in line


@pytest.mark.parametrize("component", ["rsh", "ssh"], ids=["Open MPI 4", "Open MPI 5"])
def test_a_false_alarm_of_open_mpi_is_dropped_and_hides_nothing(fake, component):
    warning = f"[a:7] plm:{component}: Warning: setpgid(9,9) failed in parent with errno="
    alarm, other, rule = warning + "Permission denied(13)", warning + "No such process(3)", 74 * "-"
    lines = [alarm, other, rule, "No route to b", alarm, rule, "shoal: error: bad input"]
    fake("mpirun", f"printf '%s\\n' {shlex.join(lines)} >&2; exit 2")
    log = shoal_run("--hosts", "a,b", *ASKING, "--prompt", "Hi", exit_code=2).stderr
    assert log.splitlines() == [line for line in lines if line != alarm]


def test_a_crash_is_not_taken_for_a_reason_to_run_again(start):
    job = start(*SHOAL_RUN, "-n", 2, *SERVING).ask()
    os.kill(job.ranks()[1], signal.SIGSEGV)
    assert "rank 1 on " in job.ends_with(70).log.splitlines()[-1]


@pytest.mark.parametrize(
    ("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_outlives_the_launcher(start, number, exit_code):
    job = start(*SHOAL_RUN, "-n", 2, *SERVING).ask()
    job.process.send_signal(number)
    job.ends_with(exit_code)
    wait_for(lambda: not marked_processes(job.mark))


def test_a_host_that_ssh_hangs_on_is_named(fake):
    fake("mpirun", "exec sleep 600")
    fake("ssh", '[ "$1" = a ] || exec sleep 600')
    log = shoal_run("--hosts", "a,b", *ASKING, "--prompt", "Hi", "--start-timeout", 1, exit_code=75).stderr
    assert log.endswith("ssh does not get through to b\n")


def test_hosts_are_filled_evenly_or_by_their_slots(tmp_path):
    assert "-np 5 " in dry_run("-n", 5, "--hosts", "a,b") and "--host a:3,b:2 " in dry_run(
        "-n", 5, "--hosts", "a,b"
    )
    assert "--host a:4,b:1 " in dry_run("-n", 5, "--hosts", "a:4, b:4,c:4")
    assert "--host a:2,b:2 " in dry_run("--hosts", "a,b", flags=["--tp", 2, "--pp", 2])
    (tmp_path / "hosts").write_bytes("\ufeff# ours\r\na slots=2 # new\r\n\r\nb\r\nb\r\nc:3".encode())
    assert "-np 7 " in dry_run("--hostfile", tmp_path / "hosts")
    assert "--host a:2,b:2,c:3 " in dry_run("--hostfile", tmp_path / "hosts")
    (tmp_path / "hosts").write_text("a\n-oProxyCommand=b\n")
    assert "hosts:2: " in shoal_run("--hostfile", tmp_path / "hosts", *ASKING, exit_code=2).stderr


def test_a_pre_split_checkpoint_gives_the_number_of_ranks(tmp_path):
    shoal("convert", "--model", MOLMO, "--pp", 3, "--output", tmp_path / "split")
    assert "-np 3 " in dry_run(flags=["--model", tmp_path / "split"])


def test_variables_and_the_interface_are_forwarded(monkeypatch):
    monkeypatch.delenv("OMPI_MCA_oob_tcp_if_include")
    variables = {"NCCL_IB_HCA": "mlx5", "HF_HOME": "/h", "LD_LIBRARY_PATH": "/l", "HF_TOKEN": "secret"}
    words = dry_run("--hosts", "a,b", "-x", "MINE=1", flags=["--interface", "ib0"], **variables)
    for expected in (
        "-x NCCL_IB_HCA ",
        "-x HF_HOME ",
        "-x LD_LIBRARY_PATH ",
        "-x MINE ",
        "oob_tcp_if_include ib0 ",
    ):
        assert expected in words
    assert "HF_TOKEN" not in words


def test_an_image_gets_its_gpus_and_folders_on_every_node():
    variables = {"APPTAINER_NV": "1", "APPTAINER_BIND": "/data", "APPTAINER_DOCKER_PASSWORD": "secret"}
    words = dry_run("--hosts", "a,b", **variables)
    assert set(re.findall(r"-x (APPTAINER\w+)", words)) == {"APPTAINER_NV", "APPTAINER_BIND"}


ALLOCATION = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_CPUS_PER_NODE": "16(x2)"}


def test_in_an_allocation_srun_gets_its_cpus_and_sees_all_gpus(fake):
    fake("srun", "echo '  pmix_v4' >&2")
    words = dry_run(**ALLOCATION, SLURM_GPUS_ON_NODE="4", SLURM_GPUS_PER_TASK="1")
    assert words.startswith("srun --mpi=pmix --kill-on-bad-exit --ntasks=8 --nodes=2 ")
    assert "--cpus-per-task=4 " in words and "--gpu-bind=none " in words
    asked = {"SLURM_NTASKS": "4", "SLURM_TASKS_PER_NODE": "2(x2)", "SLURM_CPUS_PER_TASK": "3"}
    assert "--ntasks=4 --nodes=2 --cpus-per-task=3 " in dry_run(**ALLOCATION, **asked)


def test_gpus_that_slurm_deals_otherwise_are_not_misread(fake):
    fake("srun", "echo '  pmix_v4' >&2")
    gpus = ALLOCATION | {"SLURM_GPUS_ON_NODE": "4"}
    for total in ("6", "a100:6"):
        assert "unevenly" in shoal_run("--dry-run", *ASKING, **gpus, SLURM_GPUS=total, exit_code=2).stderr
    assert "--ntasks=8 " in dry_run(**gpus, SLURM_GPUS="a100:8")
    assert "--gpu-bind=none " in dry_run(**gpus, SLURM_NTASKS_PER_GPU="1")
    assert not shoal_run("--dry-run", *ASKING, **gpus).stderr
    starved = gpus | {"SLURM_JOB_CPUS_PER_NODE": "1(x2)"}
    assert "--cpus-per-gpu" in only_line(shoal_run("--dry-run", *ASKING, **starved).stderr)


def test_a_log_in_a_file_has_no_terminal_escapes():
    words = ["-n", 2, "bench", "--device", "cpu", "--model", GEMMA, "--input-len", 2, "--output-len", 2]
    done = shoal_run(*words, SHOAL_STATUS_COLUMNS="80")
    # Open MPI gives a rank a terminal as its standard output.
    merged = shoal(*words[2:], ranks=2, wrapper=["sh", "-c", 'exec "$@" 2>&1', "sh"])
    assert "\x1b" not in done.stdout + done.stderr + merged.stdout and "round 1" not in done.stderr


def test_results_that_cannot_be_written_are_an_error():
    words = [str(word) for word in [*SHOAL_RUN, "-n", 2, *ASKING, "--prompt", "Hi"]]
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            words, input="", stdout=full, stderr=subprocess.PIPE, text=True, timeout=TIMEOUT
        )
    assert done.returncode == 2
    assert "standard output: cannot write: No space left" in done.stderr.splitlines()[-1]


def test_mpirun_stands_in_where_srun_lacks_pmix(fake):
    fake("srun", "echo 'none pmi2'")
    words = dry_run("-n", 6, **ALLOCATION, CUDA_VISIBLE_DEVICES="0,1")
    assert words.startswith("mpirun -np 6 ") and "ppr:3:node" in words and "CUDA_VISIBLE_DEVICES" not in words


def test_a_hub_model_is_downloaded_once_before_the_ranks_start(fake, tmp_path):
    snapshot = tmp_path / "hub/models--some--model/snapshots/abc"
    download = f'echo "$2 $PMIX_RANK" >>{tmp_path}/calls; mkdir -p {snapshot}; cp {GEMMA}/* {snapshot}'
    fake("hf", f'[ "$1" = version ] && echo 1.10.0 && exit; {download}')
    (tmp_path / "run.toml").write_text('model = "some/model"\nprompt = "Hi"\nmax_tokens = 1\ndevice = "cpu"')
    words = ["-n", 3, "generate", "--config", tmp_path / "run.toml"]
    shoal_run("--dry-run", *words, HF_HUB_CACHE=str(tmp_path / "hub"))
    assert not (tmp_path / "calls").exists()
    for _ in range(2):
        shoal_run(*words, HF_HUB_CACHE=str(tmp_path / "hub"))
    assert (tmp_path / "calls").read_text() == "some/model \n"

    for status in (1, 0):
        fake("hf", f"exit {status}")
        log = shoal_run(*words, HF_HUB_CACHE=str(tmp_path / "empty"), exit_code=2).stderr
        assert "cannot be downloaded" in log


def test_a_draft_model_is_downloaded_too(fake, tmp_path):
    snapshot = tmp_path / "hub/models--some--draft/snapshots/abc"
    fake("hf", f'[ "$1" = version ] && echo 1.10.0 && exit; mkdir -p {snapshot}; cp {GEMMA}/* {snapshot}')
    words = ["plan", "--model", GEMMA, "--speculative-model", "some/draft"]
    assert "holds the draft model" in shoal_run(*words, HF_HUB_CACHE=str(tmp_path / "hub")).stdout


@pytest.mark.usefixtures("real_model")
def test_an_old_hub_client_is_passed_over_with_notice(fake, tmp_path):
    fake("hf", "echo 'huggingface_hub version: 0.36.0'")
    folders = {"HF_HUB_CACHE": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = shoal_run("plan", "--model", REAL_MODEL, **folders)
    assert "llama on" in done.stdout
    assert done.stderr.index("is installed from PyPI") < done.stderr.index("installing")


@pytest.mark.usefixtures("real_model")
def test_a_plan_downloads_no_weights_from_the_real_hub(tmp_path):
    assert "llama on" in shoal_run("plan", "--model", REAL_MODEL, HF_HUB_CACHE=str(tmp_path)).stdout
    assert list(tmp_path.rglob("config.json")) and not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("HYDRA build details:", "mpirun -np 3 -hosts a:2,b:1 "),
        ("mpirun (Open MPI) 5.0.11", "--host a:2,b:1 --prtemca prte_if_include ib0 "),
    ],
)
def test_other_mpis_get_their_own_options(tmp_path, version, expected):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\necho '{version}'\n")
    (tmp_path / "mpirun").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    line = dry_run("--hosts", "a:2,b:1", flags=["--interface", "ib0"], PATH=path)
    assert expected in line and "--mca" not in line
