"""What the benchmark scripts share. As a program, it writes four layers of Molmo-72B under a folder."""

import json
import mmap
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
SHOAL = Path(os.environ.get("SHOAL_PROGRAM", ROOT / "build/bin/shoal"))
SHOAL_RUN = ROOT / "launcher/shoal-run"
MOLMO_72B = ROOT / "tests/data/full-size/molmo"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = ROOT / "tests/data/gemma3/model"


def run(*words: object) -> str:
    """Returns the log."""
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stderr


def synthesize(folder: Path, name: str, config: dict[str, Any], *flags: object) -> Path:
    if not (folder / name).exists():
        (folder / "config.json").write_text(json.dumps(config))
        run(SHOAL, "synth", "--model", folder / "config.json", "--output", folder / name, *flags)
        os.sync()  # so that writing back does not disturb the timing
    return folder / name


def molmo_layers(folder: Path, count: int = 4) -> Path:
    """Molmo-72B's first layers and its vision encoder, with random weights and a vocabulary of 1,024."""
    config = json.loads((MOLMO_72B / "config.json").read_text())
    config |= {"embedding_size": 1024, "vocab_size": 1024, "max_position_embeddings": 8192}
    return synthesize(folder, f"{count}-layers", config, "--layers", count)


def qwen_experts(folder: Path, layers: int, vocabulary: int) -> Path:
    """The shape of Qwen3-30B-A3B, which has 48 layers and 151,936 tokens, with random weights in nf4."""
    config = {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "tie_word_embeddings": False,
        "num_hidden_layers": layers,
        "vocab_size": vocabulary,
    }
    return synthesize(folder, f"{layers}-layers-of-experts", config, "--quantize", "nf4")


def cpu_name() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def evict(model: Path, touched_bytes: int = 0) -> None:
    """A virtual machine may get memory from its host only at the first touch, and slowly. A plain read reuses
    what is evicted, but ranks that copy need more, so `touched_bytes` are freed along with it."""
    with mmap.mmap(-1, max(touched_bytes, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        for file in model.glob("*.safetensors"):
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


Ask = Callable[[list[dict[str, Any]]], list[dict[str, Any]]]


@contextmanager
def loaded(
    model: object,
    *flags: object,
    launcher: tuple[object, ...] = (SHOAL,),
    environment: Mapping[str, str] | None = None,
) -> Iterator[Ask]:
    """Keeps a model loaded on CPUs, and gives a function from requests to their greedy results."""
    words = [
        *launcher,
        "generate",
        "--model",
        model,
        "--input",
        "-",
        "--device",
        "cpu",
        "--temperature",
        0,
        *flags,
    ]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [str(word) for word in words], stdin=pipe, stdout=pipe, stderr=log, text=True, env=environment
        ) as job,
    ):

        def ask(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
            assert job.stdin and job.stdout
            print(*map(json.dumps, requests), sep="\n", file=job.stdin, flush=True)
            results = [json.loads(job.stdout.readline() or "{}") for _ in requests]
            if not all("token_ids" in result for result in results):
                log.seek(0)
                sys.exit(log.read())
            return results

        ask([{"input_ids": [1], "max_tokens": 2}])
        yield ask


Name = TypeVar("Name")


def take_turns(rounds: int, contestants: Mapping[Name, Callable[[], float]]) -> dict[Name, list[float]]:
    """Each one's figures, after a warm-up. The order reverses each time, which cancels a steady drift."""
    figures: dict[Name, list[float]] = {name: [] for name in contestants}
    for turn in range(rounds + 1):
        for name in list(contestants)[:: -1 if turn % 2 else 1]:
            time.sleep(0.1)  # until the last one's threads have stopped spinning
            figures[name].append(contestants[name]())
    return {name: values[1:] for name, values in figures.items()}


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [own / other for own, other in zip(ours, theirs, strict=True)]


def show(label: str, values: list[float], target: str = "") -> None:
    spread = f"({min(values):.3g} to {max(values):.3g})"
    print(
        f"{label:<52}{statistics.median(values):<9.3g}{spread:<21}{target and 'target ' + target}", flush=True
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: bench/measuring.py DIR")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    print(molmo_layers(Path(sys.argv[1])))
