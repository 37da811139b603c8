"""Times every layout that fits on several numbers of ranks, and holds the planner's predictions to the times.

It starts jobs with shoal-run: by srun inside a SLURM allocation, else by mpirun. The same command resumes.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import SHOAL, SHOAL_RUN
from namespaces import NoNamespacesError, shaped
from scaling import FORMAT_VERSION, OWN_LINKS, Point, write_tables

# What may change between a run and its resumption.
EXTENSIBLE = {"output", "ranks", "links", "modes", "repeats", "launch"}


def counts(text: str) -> list[int]:
    return sorted({count(word) for word in text.split(",")})


def count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)


def words_of(pattern: str) -> Any:
    def split(text: str) -> list[str]:
        if not all(re.fullmatch(pattern, word) for word in text.split(",")):
            raise argparse.ArgumentTypeError(f"each of {text!r} must match {pattern}")
        return list(dict.fromkeys(text.split(",")))

    return split


def parse_arguments() -> argparse.Namespace:
    example = "Example: scripts/bench.sh sweep --model molmo-nf4 --ranks 2,4,8 --output sweep"
    parser = argparse.ArgumentParser(description=__doc__, epilog=example, allow_abbrev=False)
    add = parser.add_argument
    add("--model", required=True)
    add(
        "--ranks",
        required=True,
        type=counts,
        metavar="N,...",
        help="those that the model does not fit are left out",
    )
    add("--output", required=True, type=Path, metavar="DIR")
    add("--modes", type=words_of("strong|weak"), default="strong,weak", help="default: strong,weak")
    add("--batch-size", type=count, default=1, metavar="N", help="requests in strong scaling (default: 1)")
    add("--batch-per-rank", type=count, default=8, metavar="N", help="in weak scaling (default: 8)")
    add("--input-len", type=count, default=128, metavar="N", help="default: 128")
    add("--output-len", type=count, default=32, metavar="N", help="default: 32")
    add("--repeats", type=count, default=3, metavar="N", help="jobs for each point, in turns (default: 3)")
    add("--warm-ups", type=int, default=1, metavar="N", help="rounds before a job's timed one (default: 1)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--threads", type=count, default=1, metavar="N", help="per rank (default: 1)")
    add(
        "--links",
        type=words_of(f"{OWN_LINKS}|[1-9][0-9]*[kmg]bit"),
        default=OWN_LINKS,
        metavar=f"{OWN_LINKS},1gbit,100mbit",
        help=f"a rate puts each rank in a network namespace, and takes root (default: {OWN_LINKS})",
    )
    add(
        "--launch",
        type=shlex.split,
        default="",
        metavar="'WORDS'",
        help="for shoal-run, as in --launch='--hosts a:4,b:4'",
    )
    add("flags", nargs="*", metavar="-- FLAG", help="for both `shoal bench` and `shoal plan`")
    return parser.parse_args()


class JobError(Exception):
    pass


def output_of(words: list[object], environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        [str(word) for word in words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=environment,
    )
    if done.returncode != 0:
        raise JobError(done.stderr.strip())
    return done.stdout


def save(file: Path, text: str) -> None:
    partial = file.with_suffix(".partial")
    partial.write_text(text)
    os.replace(partial, file)


@dataclass
class Launcher:
    words: list[object]
    environment: Mapping[str, str] | None = None

    def run(self, *words: object) -> str:
        return output_of([*self.words, *words], self.environment)


class Sweep:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.jobs: Path = options.output / "jobs"
        self.hardware = ["--device", options.device, "--threads", options.threads]
        self.work = [
            "--model",
            options.model,
            "--input-len",
            options.input_len,
            "--output-len",
            options.output_len,
            "--json",
            *options.flags,
        ]
        self.failures = 0

    def begin(self) -> None:
        settings = {name: value for name, value in vars(self.options).items() if name not in EXTENSIBLE}
        settings["format_version"] = FORMAT_VERSION
        file = self.options.output / "settings.json"
        earlier = json.loads(file.read_text()) if any(self.jobs.glob("*.json")) else settings
        if changed := [name for name in settings if earlier.get(name) != settings[name]]:
            raise JobError(f"{file}: was made with another {' and '.join(changed)}; give another --output")
        self.jobs.mkdir(parents=True, exist_ok=True)
        save(file, json.dumps(settings, indent=2) + "\n")

    @contextmanager
    def launcher(self, link: str, ranks: int) -> Iterator[Launcher]:
        start: list[object] = [SHOAL_RUN, "--shoal", SHOAL, "-n", ranks]
        if link == OWN_LINKS:
            yield Launcher([*start, *self.options.launch])
            return
        with shaped(ranks, link) as hosts:
            yield Launcher(
                [*hosts.on("node1"), *start, "--launcher", "mpirun", "--hosts", ",".join(hosts.names)],
                hosts.environment,
            )

    def plan(self, link: str, ranks: int, repeat: int, *flags: object) -> Any:
        """From what `doctor` measures, without the model, before each repeat."""
        cluster = self.jobs / f"{link}-{ranks}-{repeat}.toml"
        if not cluster.exists():
            with self.launcher(link, ranks) as launcher:
                launcher.run("doctor", *self.hardware, "--write-cluster", cluster)
        return json.loads(output_of([SHOAL, "plan", "--cluster", cluster, *self.work, *flags]))

    def points_of(self, link: str, ranks: int) -> list[Point]:
        try:
            layouts = self.plan(link, ranks, 0)["alternatives"]
        except JobError as error:
            if "does not fit" not in str(error):
                raise
            print(f"leaving out {ranks} ranks: {error}", file=sys.stderr)
            return []
        points = []
        for mode in self.options.modes:
            batch = self.options.batch_size if mode == "strong" else self.options.batch_per_rank * ranks
            for layout in layouts:
                point = Point(link, mode, layout["tp"], layout["pp"], layout["dp"], batch)
                if point.dp <= batch:  # or a replica would have nothing to do
                    points.append(point)
        return points

    def time(self, point: Point, repeat: int) -> None:
        prediction = self.plan(point.link, point.ranks, repeat, *point.flags())["predicted"]
        file = self.jobs / f"{point.name()}-{repeat}.json"
        if not file.exists():
            print(f"{point.name()}, {repeat + 1} of {self.options.repeats}", file=sys.stderr, flush=True)
            load = [*self.work, *point.flags(), "--batch-size", point.batch]
            rounds = ["--num-iters-warmup", self.options.warm_ups, "--num-iters", 1]
            with self.launcher(point.link, point.ranks) as launcher:
                save(file, launcher.run("bench", *self.hardware, *load, *rounds))
        point.predictions.append(prediction)
        point.results.append(json.loads(file.read_text()))

    def run(self) -> list[Point]:
        self.begin()
        # One rank uses no link.
        jobs = dict.fromkeys(
            (link if ranks > 1 else OWN_LINKS, ranks)
            for link in self.options.links
            for ranks in self.options.ranks
        )
        points = [point for job in jobs for point in self.points_of(*job)]
        for repeat in range(self.options.repeats):
            for point in points:
                try:
                    self.time(point, repeat)
                except JobError as error:
                    print(error, file=sys.stderr)
                    self.failures += 1
        return [point for point in points if point.results]


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that namespaces are deleted
    sweep = Sweep(options)
    try:
        points = sweep.run()
        if not points:
            raise JobError("no layout ran")
    except (JobError, NoNamespacesError, OSError) as error:
        print(f"sweep: {error}", file=sys.stderr)
        return 2
    print(write_tables(points, options.output))
    from scaling_plots import draw  # late, since only this needs matplotlib

    draw(points, options.output)
    if sweep.failures:
        print(f"sweep: {sweep.failures} jobs failed; the same command tries them again", file=sys.stderr)
    return 1 if sweep.failures else 0


if __name__ == "__main__":
    sys.exit(main())
