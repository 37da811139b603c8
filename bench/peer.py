"""Shoal beside llama.cpp, and its vision encoder beside PyTorch, on the same shapes and threads in turns.

Start it with scripts/bench.sh peer. It needs 12 GB under build/ and 12 GB of memory.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from llama_peer import Peer, Shape, require_native_build, write_gguf
from measuring import (
    ROOT,
    SHOAL_RUN,
    SMOLLM2,
    Ask,
    loaded,
    molmo_layers,
    ratios,
    seconds_of,
    show,
    take_turns,
)
from PIL import Image

FOUR_BITS = ["IQ4_NL", "Q4_0"]
FASTER = "the faster"
DICE = random.Random(0)


def random_ids(count: int) -> list[int]:
    return [DICE.randrange(1000) for _ in range(count)]


def prefill(ask: Ask, tokens: int) -> None:
    ask([{"input_ids": random_ids(tokens), "max_tokens": 1}])


def decode(ask: Ask, context: list[int], steps: int, sequences: int = 1) -> None:
    """The prefix cache holds the context from the warm-up."""
    ask(
        [
            {"input_ids": [*context, first], "max_tokens": steps, "ignore_eos": True}
            for first in range(sequences)
        ]
    )


class Contest:
    def __init__(self, folder: Path, threads: int, rounds: int) -> None:
        self.folder, self.threads, self.rounds = folder, threads, rounds

    def compare(
        self,
        title: str,
        count: int,
        ours: Callable[[], object],
        theirs: dict[str, Callable[[], object]],
        targets: dict[str, str],
        unit: str = "tok/s",
    ) -> None:
        runs = {name: partial(seconds_of, run) for name, run in {"Shoal": ours, **theirs}.items()}
        seconds = take_turns(self.rounds, runs)
        print(title)
        for name, times in seconds.items():
            show(f"  {name}, {unit}", [count / time for time in times])
        seconds[FASTER] = [min(times) for times in zip(*(seconds[name] for name in theirs), strict=True)]
        for name, target in targets.items():
            show(f"  Shoal over {name}", ratios(seconds[name], seconds["Shoal"]), target)

    @contextmanager
    def peers(
        self, model: Path, kinds: list[str], context: int, sequences: int = 1
    ) -> Iterator[dict[str, Peer]]:
        shape = Shape.of(json.loads((model / "config.json").read_text()))
        with ExitStack() as stack:
            opened = {}
            for kind in kinds:
                file = self.folder / f"{model.name}-{kind}.gguf"
                if not file.exists():
                    write_gguf(file, shape, kind)
                opened[kind] = stack.enter_context(closing(Peer(file, self.threads, context, sequences)))
            yield opened

    def compare_decode(
        self,
        title: str,
        ask: Ask,
        peers: dict[str, Peer],
        targets: dict[str, str],
        context: int = 0,
        steps: int = 32,
        sequences: int = 1,
    ) -> None:
        ids = random_ids(context)
        if context:
            first, *others = peers.values()
            first.prefill(ids)
            for other in others:
                other.copy_cache_of(first)
        theirs: dict[str, Callable[[], object]] = {
            kind: partial(peer.decode, context, steps, sequences) for kind, peer in peers.items()
        }
        self.compare(title, steps * sequences, partial(decode, ask, ids, steps, sequences), theirs, targets)

    def compare_prefill(self, title: str, ask: Ask, peers: dict[str, Peer], tokens: int, target: str) -> None:
        theirs: dict[str, Callable[[], object]] = {
            kind: partial(peer.prefill, random_ids(tokens)) for kind, peer in peers.items()
        }
        self.compare(title, tokens, partial(prefill, ask, tokens), theirs, {FASTER: target})

    def four_layers(self, part: str) -> None:
        model = molmo_layers(self.folder)
        sequences = 16 if part == "batch" else 1
        with (
            loaded(model, "--threads", self.threads) as ask,
            self.peers(model, FOUR_BITS, 4352 // sequences, sequences) as peers,
        ):
            if part == "decode":
                self.compare_decode("decode", ask, peers, {"IQ4_NL": "1.25", "Q4_0": "1"})
            elif part == "context":
                self.compare_decode(
                    "decode at 4,096 tokens of context", ask, peers, {FASTER: "1"}, context=4096
                )
            elif part == "batch":
                self.compare_decode(
                    "decode at batch 16", ask, peers, {FASTER: "1"}, steps=16, sequences=sequences
                )
            else:
                for tokens in (128, 512):
                    self.compare_prefill(f"prefill of {tokens} tokens", ask, peers, tokens, "1.1")

    def ranks(self) -> None:
        model = molmo_layers(self.folder)
        with (
            loaded(model, "--threads", self.threads) as one,
            loaded(model, "--threads", 1, "--tp", self.threads, launcher=(SHOAL_RUN,)) as split,
        ):
            title, target = f"on {self.threads} tensor ranks of one thread", {"one rank": "0.95"}
            self.compare(
                f"decode {title}",
                32,
                partial(decode, split, [], 32),
                {"one rank": partial(decode, one, [], 32)},
                target,
            )
            self.compare(
                f"prefill of 128 {title}",
                128,
                partial(prefill, split, 128),
                {"one rank": partial(prefill, one, 128)},
                target,
            )

    def small(self) -> None:
        model = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"]))
        for name, flags, kinds in [("BF16", [], ["BF16", "F16"]), ("nf4", ["--quantize", "nf4"], FOUR_BITS)]:
            with (
                loaded(model, "--threads", self.threads, *flags) as ask,
                self.peers(model, kinds, 512) as peers,
            ):
                self.compare_decode(f"SmolLM2 in {name}: decode", ask, peers, {FASTER: "1"}, steps=128)
                self.compare_prefill(f"SmolLM2 in {name}: prefill of 128", ask, peers, 128, "1")

    def image(self) -> None:
        """Shoal's time also holds decoding and cropping, norms and activations, and one decoder layer."""
        from torch_encoder import TorchEncoder  # late, so that its OpenMP is not there for llama.cpp to share

        Image.effect_noise((560, 560), 60).convert("RGB").save(self.folder / "image.png")  # just 2 x 2 tiles
        request = {
            "prompt": "Hi",
            "images": [str(self.folder / "image.png")],
            "max_tokens": 1,
            "return_prompt_ids": True,
        }
        flags = ["--threads", self.threads, "--max-crops", 4, "--no-enable-prefix-caching"]
        with loaded(molmo_layers(self.folder, 1), *flags) as ask:
            [(_, features)] = Counter(ask([request])[0]["prompt_token_ids"]).most_common(1)
            theirs: dict[str, Callable[[], object]] = {
                "PyTorch": partial(TorchEncoder(self.threads).encode, 5, features)
            }
            self.compare(
                f"an image of 5 crops and {features} features",
                5,
                partial(ask, [request]),
                theirs,
                {"PyTorch": "1.2"},
                "crops/s",
            )


def main() -> None:
    by_four_layers = ["decode", "prefill", "context", "batch"]
    parts = [*by_four_layers, "ranks", "small", "image"]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: scripts/bench.sh peer decode small"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)} (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--rounds", type=int, default=5, help="at least 5, which is the default")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="make the models here, and keep them for the next run"
    )
    options = parser.parse_args()
    if options.rounds < 5 or options.threads < 1 or not set(options.parts) <= set(parts):
        parser.error(f"needs at least 5 rounds and 1 thread, and parts among {', '.join(parts)}")
    print(require_native_build())
    print(f"medians and ranges of {options.rounds} rounds on {options.threads} threads, round by round")
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        contest = Contest(options.keep or Path(scratch), options.threads, options.rounds)
        contest.folder.mkdir(parents=True, exist_ok=True)
        for part in sorted(options.parts or parts, key=parts.index):
            contest.four_layers(part) if part in by_four_layers else getattr(contest, part)()


if __name__ == "__main__":
    main()
