"""The command lines of srun and mpirun."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from .messages import UsageError, say

FORWARDED = re.compile(
    r"(NCCL|CUDA|SHOAL|COGWAM|OMP|GOMP|UCX|FI)_\w+|LD_LIBRARY_PATH"
    r"|HF_HOME|HF_HUB_CACHE|HUGGINGFACE_HUB_CACHE|XDG_CACHE_HOME|APPTAINER_(NV|BIND|BINDPATH|UNSQUASH)"
)
# Words that srun or mpirun act on even after the program's name.
TAKEN_BY_LAUNCHERS = re.compile(r":|--?(g?mca|am|tune)")
# One thread of a GPU rank polls all the time, and NCCL and the image decoders need another.
LEAST_CPUS_PER_GPU = 2


@dataclass
class Job:
    ranks: int
    hosts: dict[str, int]  # ranks by host; empty leaves that to the launcher
    interface: str | None
    start_timeout: float  # seconds
    variables: list[str]  # to forward, beyond the usual ones
    extra_options: list[str]


@dataclass
class Allocation:
    """What SLURM's variables say of the enclosing job. Lists are by node."""

    cpus: list[int]
    tasks: list[int]  # empty unless the user asked for a number
    gpus_per_node: int  # on the first node, which is all that SLURM tells
    total_gpus: int  # 0 unless the user asked for a total

    @staticmethod
    def find() -> Allocation | None:
        if "SLURM_JOB_ID" not in os.environ:
            return None
        nodes = int(os.environ.get("SLURM_JOB_NUM_NODES") or os.environ.get("SLURM_NNODES") or 1)
        total = int(os.environ.get("SLURM_NTASKS") or 0)
        tasks = by_node("SLURM_TASKS_PER_NODE") if total else []
        return Allocation(
            by_node("SLURM_JOB_CPUS_PER_NODE") or [0] * nodes,
            tasks if sum(tasks) == total else spread(total, nodes),
            int(os.environ.get("SLURM_GPUS_ON_NODE") or 0),
            sum(map(int, re.findall(r"(?:^|[:,])(\d+)(?=,|$)", os.environ.get("SLURM_GPUS", "")))),
        )

    def default_ranks(self) -> int:
        return sum(self.tasks) or len(self.cpus) * (self.gpus_per_node or 1)

    def check(self, ranks: int) -> None:
        """Ranks are spread evenly, so each node needs the same number of GPUs, and enough CPUs."""
        nodes = len(self.cpus)
        if self.gpus_per_node and not self.tasks and self.total_gpus not in (0, nodes * self.gpus_per_node):
            raise UsageError(
                f"SLURM has dealt the {self.total_gpus} GPUs unevenly to {nodes} nodes; ask for "
                "--gpus-per-node, or add --ntasks-per-gpu=1 to start each rank where its GPU is"
            )
        for cpus, count in zip(self.cpus, self.ranks_by_node(ranks)):
            if self.gpus_per_node and 0 < cpus < LEAST_CPUS_PER_GPU * count:
                advice = "--cpus-per-gpu=4 --mem-per-gpu=16G"
            elif 0 < cpus < count:
                advice = "--cpus-per-task or --exclusive"
            else:
                continue
            say(f"warning: {count} ranks of a node have only {cpus} of its CPUs; ask SLURM for {advice}")
            return

    def ranks_by_node(self, ranks: int) -> list[int]:
        return self.tasks if ranks == sum(self.tasks) else spread(ranks, len(self.cpus))


def by_node(variable: str) -> list[int]:
    """Reads the form 4(x2),8."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(number) for number, times in runs for _ in range(int(times or 1))]


def spread(ranks: int, nodes: int) -> list[int]:
    return [(ranks + nodes - 1 - node) // nodes for node in range(min(nodes, ranks))]


def srun_lacks_pmix() -> bool:
    try:
        done = subprocess.run(
            ["srun", "--mpi=list"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0 and b"pmix" not in done.stdout + done.stderr


def srun(job: Job, allocation: Allocation | None) -> list[str]:
    if not allocation:
        raise UsageError("--launcher srun needs an allocation; use sbatch or salloc")
    counts = list(job.hosts.values()) or allocation.ranks_by_node(job.ranks)
    words = ["srun", "--mpi=pmix", "--kill-on-bad-exit", f"--ntasks={job.ranks}", f"--nodes={len(counts)}"]
    if job.hosts:
        names = [name for name, count in job.hosts.items() for _ in range(count)]
        words += ["--nodelist=" + ",".join(names), "--distribution=arbitrary"]
    elif counts != allocation.tasks:
        words.append(f"--ntasks-per-node={max(counts)}")

    # srun gives a task one CPU unless it is told again what sbatch was told.
    if counts == allocation.tasks and "SLURM_CPUS_PER_TASK" in os.environ:
        words.append("--cpus-per-task=" + os.environ["SLURM_CPUS_PER_TASK"])
    elif all(allocation.cpus):
        is_as_allocated = counts == allocation.tasks
        each = min(
            cpus // (count if is_as_allocated else max(counts))
            for cpus, count in zip(allocation.cpus, counts)
        )
        words += [f"--cpus-per-task={each}"] if each else ["--overcommit", "--cpus-per-task=1"]
    if "SLURM_GPUS_PER_TASK" in os.environ or "SLURM_NTASKS_PER_GPU" in os.environ:
        words.append("--gpu-bind=none")  # NCCL must see the node's other GPUs
    if "SLURM_STEP_ID" in os.environ:
        words.append("--overlap")  # with the step of an interactive shell
    if sys.stdout.isatty():
        words.append("--unbuffered")
    return [*words, "--export=ALL", "--input=0", *job.extra_options]


def describe_mpirun() -> str:
    try:
        return subprocess.run(
            ["mpirun", "--version"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def mpirun(job: Job, allocation: Allocation | None) -> list[str]:
    version = describe_mpirun()
    if re.search(r"HYDRA|Intel\(R\) MPI", version):
        return hydra(job, allocation)
    return open_mpi(job, allocation, is_version_5=bool(re.search(r"Open MPI\) [5-9]", version)))


def hydra(job: Job, allocation: Allocation | None) -> list[str]:
    """The mpirun of MPICH and its kin, which forwards every variable by itself."""
    words = ["mpirun", "-np", str(job.ranks)]
    if job.hosts:
        words += ["-hosts", ",".join(f"{name}:{count}" for name, count in job.hosts.items())]
    elif allocation:
        words += ["-ppn", str(max(allocation.ranks_by_node(job.ranks)))]
    return [*words, *job.extra_options]


def open_mpi(job: Job, allocation: Allocation | None, is_version_5: bool) -> list[str]:
    words = ["mpirun", "-np", str(job.ranks), "--oversubscribe"]

    def set_default(parameter: str, value: str) -> None:
        if f"OMPI_MCA_{parameter}" not in os.environ and parameter not in job.extra_options:
            words.extend(["--mca", parameter, value])

    # mpirun would tie a rank to one core. Unbound, ranks divide a node's cores among themselves.
    if "--bind-to" not in job.extra_options:
        words += ["--bind-to", "none"]
    if os.geteuid() == 0:
        words.append("--allow-run-as-root")
    if job.hosts:
        words += ["--host", ",".join(f"{name}:{count}" for name, count in job.hosts.items())]
    elif allocation and "--map-by" not in job.extra_options:
        words += ["--map-by", f"ppr:{max(allocation.ranks_by_node(job.ranks))}:node"]
    if is_version_5:
        # Its mpirun refuses loopback, and needs no ssh on one host.
        if job.interface and (job.hosts or allocation) and "PRTE_MCA_prte_if_include" not in os.environ:
            words += ["--prtemca", "prte_if_include", job.interface]
    elif not job.hosts and not allocation:
        set_default("oob_tcp_if_include", "lo")
        if not shutil.which("ssh"):
            set_default("plm", "isolated")
    elif job.interface:
        set_default("oob_tcp_if_include", job.interface)

    names = {name for name in os.environ if FORWARDED.fullmatch(name)}
    if allocation:
        names.discard("CUDA_VISIBLE_DEVICES")  # SLURM sets each node's own
    for name in sorted(names | set(job.variables)):
        words += ["-x", name]
    return [*words, *job.extra_options]


def shield(words: list[str]) -> list[str]:
    """Joins a value that a launcher would take for its own to its flag, as in --stop=:"""
    shielded: list[str] = []
    for word in words:
        if TAKEN_BY_LAUNCHERS.fullmatch(word) and shielded and re.fullmatch(r"--[a-z-]+", shielded[-1]):
            shielded[-1] += "=" + word
        else:
            shielded.append(word)
    return shielded
