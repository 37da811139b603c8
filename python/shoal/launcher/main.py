"""From the user's words to a running job."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys

from . import commands, hosts
from .commands import Allocation, Job
from .messages import BAD_INPUT, UsageError, say
from .program import Invocation, find_program, outer_environment
from .supervisor import Supervisor, end_after

DEFAULT_START_SECONDS = 120  # as in shoal


def positive(text: str) -> int:
    if not text.isascii() or not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="shoal-run",
        usage="%(prog)s [OPTION...] COMMAND [FLAG...]",
        description="Runs shoal on several ranks: with srun in a SLURM allocation, else with mpirun.",
        epilog='Example: shoal-run --hosts a:4,b:4 generate --model MODEL --prompt "Hello"',
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-n", "-np", "--ranks", type=positive, metavar="N", help="default: the slots, tasks, layout or GPUs")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--hosts", metavar="A[:N],B[:N]", help="the nodes, and how many ranks each takes")
    where.add_argument("--hostfile", metavar="FILE", help="the same, a line each: NAME [slots=N]")
    add("--launcher", choices=["auto", "srun", "mpirun"], default="auto", help="default: auto")
    add(
        "--launcher-options",
        default="",
        metavar="'WORDS'",
        help="more options for it, given with = as one word",
    )
    add(
        "-x",
        action="append",
        default=[],
        dest="variables",
        metavar="NAME[=VALUE]",
        help="forward this variable too",
    )
    add(
        "--shoal",
        metavar="FILE",
        default=os.environ.get("SHOAL_PROGRAM"),
        help="default: $SHOAL_PROGRAM, else the one built or installed with it, else the one on PATH",
    )
    add("--end-with", type=positive, help=argparse.SUPPRESS)  # the process of a shoal.LLM
    add("--dry-run", action="store_true", help="print the command, and neither download nor run")
    add(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="generate, doctor, ...; see `shoal --help`"
    )
    options = parser.parse_args()
    if options.words[:1] == ["--"]:
        del options.words[0]
    if not options.words:
        parser.error("give a command, such as generate or doctor")
    return options


def count_local_gpus() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return len([gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in ("", "-1")])
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except subprocess.TimeoutExpired as error:
        raise UsageError("nvidia-smi does not answer; give the number of ranks with -n") from error
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def default_ranks(nodes: list[hosts.Host], allocation: Allocation | None, invocation: Invocation) -> int:
    stated = hosts.total_slots(nodes) or (sum(allocation.tasks) if allocation and not nodes else 0)
    ranks = stated or invocation.implied_ranks() or len(nodes)
    if ranks:
        return ranks
    if allocation:
        return allocation.default_ranks()
    return 1 if invocation.setting("device") == "cpu" else count_local_gpus() or 1


def choose_launcher(allocation: Allocation | None) -> str:
    if not allocation:
        return "mpirun"
    if shutil.which("srun") and not commands.srun_lacks_pmix():
        return "srun"
    say("there is no srun with PMIx here, so mpirun starts the ranks")
    return "mpirun"


def export(variables: list[str]) -> list[str]:
    """Sets those that come with a value, and returns all names."""
    for variable in variables:
        name, has_value, value = variable.partition("=")
        if not name or (not has_value and name not in os.environ):
            raise UsageError(f"-x {variable}: there is no such variable")
        if has_value:
            os.environ[name] = value
    return [variable.partition("=")[0] for variable in variables]


def offer_terminal() -> list[str]:
    """Ranks write to a pipe, so they cannot tell by themselves that a progress bar would be seen."""
    if not sys.stderr.isatty():
        os.environ.pop("SHOAL_STATUS_COLUMNS", None)  # an enclosing job's
        return []
    return [f"SHOAL_STATUS_COLUMNS={os.get_terminal_size(sys.stderr.fileno()).columns or 80}"]


def offer_keyboard(invocation: Invocation) -> list[str]:
    """Likewise they cannot tell that a person types their input."""
    os.environ.pop("SHOAL_KEYBOARD", None)
    return ["SHOAL_KEYBOARD=1"] if invocation.words[0] == "chat" and os.isatty(0) else []


def describe_job(options: argparse.Namespace, allocation: Allocation | None, invocation: Invocation) -> Job:
    nodes: list[hosts.Host] = []
    if options.hosts is not None:
        nodes = hosts.from_list(options.hosts)
    elif options.hostfile is not None:
        nodes = hosts.from_file(options.hostfile)
    try:
        extra_options = shlex.split(options.launcher_options)
    except ValueError as error:
        raise UsageError(f"--launcher-options: {error}") from error
    ranks = options.ranks or default_ranks(nodes, allocation, invocation)
    return Job(
        ranks=ranks,
        hosts=hosts.deal(nodes, ranks) if nodes else {},
        interface=invocation.setting("interface"),
        start_timeout=float(invocation.setting("start-timeout") or DEFAULT_START_SECONDS),
        variables=export([*options.variables, *offer_terminal(), *offer_keyboard(invocation)]),
        extra_options=extra_options,
    )


def launch(options: argparse.Namespace, supervisor: Supervisor) -> int:
    if options.end_with:
        end_after(options.end_with)
    invocation = Invocation(find_program(options.shoal), options.words)
    allocation = Allocation.find()
    job = describe_job(options, allocation, invocation)
    if allocation and not job.hosts:
        allocation.check(job.ranks)
    launcher = choose_launcher(allocation) if options.launcher == "auto" else options.launcher
    start = commands.srun(job, allocation) if launcher == "srun" else commands.mpirun(job, allocation)
    command = [*start, invocation.program, *commands.shield(invocation.words)]
    if options.dry_run:
        sys.stdout.buffer.write(os.fsencode(shlex.join(command) + "\n"))
        return 0
    if invocation.complaint or invocation.help:
        sys.stderr.write(invocation.complaint)
        sys.stdout.write(invocation.help)
        return BAD_INPUT if invocation.complaint else 0
    if not shutil.which(command[0]):
        raise UsageError(f"there is no {command[0]} on PATH; load or install Open MPI")
    invocation.download_models()
    # Under srun, a fast rank's first message can crash one that is still in Open MPI 4.1's start-up. Standard
    # input cannot be sent twice.
    reads_input = invocation.setting("input") == "-" or invocation.words[0] == "chat"
    retries = 2 if launcher == "srun" and not reads_input else 0
    return supervisor.run(
        job, command, outer_environment(), retries, relays_keyboard=reads_input and os.isatty(0)
    )


def main() -> int:
    supervisor = Supervisor()
    try:
        return launch(parse_arguments(), supervisor)
    except (UsageError, OSError) as error:
        say(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
