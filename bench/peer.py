"""Shoal beside llama.cpp and ik_llama.cpp, and its vision encoder beside PyTorch, in turns on equal threads.

Start it with scripts/bench.sh peer. It needs 12 GB under build/ and 14 GB of memory.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import batch_report
from huggingface_hub import snapshot_download
from llama_peer import PEERS, IkLlamaCpp
from measuring import (
    ROOT,
    SHOAL,
    SHOAL_RUN,
    SMOLLM2,
    Ask,
    cpu_name,
    loaded,
    molmo_layers,
    qwen_experts,
    ratios,
    run,
    seconds_of,
    show,
    take_turns,
)
from peer_process import PeerProcess
from PIL import Image
from random_gguf import Shape, write_gguf

FOUR_BITS = ["IQ4_NL", "Q4_0"]
FASTER = "the faster"
ENGINES = [engine.name for engine in PEERS]
IK = IkLlamaCpp.name
BATCH_SIZES = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64]
BATCH_TARGETS = {1: {IK: "1.15"}, 8: {IK: "1.2"}, 16: {IK: "1.2", FASTER: "1"}, 64: {IK: "1.2"}}
DICE = random.Random(0)

Peers = dict[str, PeerProcess]  # by engine and format, as in "llama.cpp Q4_0"
Rounds = dict[str, list[float]]


def random_ids(count: int) -> list[int]:
    return [DICE.randrange(1000) for _ in range(count)]


def prefill(ask: Ask, tokens: int) -> None:
    ask([{"input_ids": random_ids(tokens), "max_tokens": 1}])


def decode(ask: Ask, context: list[int], steps: int, sequences: int = 1) -> None:
    """The prefix cache holds the context from the warm-up. The samples of one request start in one step."""
    ask([{"input_ids": [*context, 0], "n": sequences, "max_tokens": steps, "ignore_eos": True}])


def with_the_best(rates: Rounds) -> Rounds:
    """Adds each round's best rate of each peer, over its formats, and of all peers."""
    groups = {engine: [name for name in rates if name.split()[0] == engine] for engine in ENGINES}
    groups[FASTER] = [name for name in rates if name != "Shoal"]
    return rates | {
        group: [max(one_round) for one_round in zip(*(rates[name] for name in names), strict=True)]
        for group, names in groups.items()
        if names
    }


def require_steps(trace: Path, wanted: Counter[int]) -> None:
    """Wanted are the least counts of steps, by their tokens."""
    events = json.loads(trace.read_text())["traceEvents"]
    taken = Counter(event["args"]["tokens"] for event in events if event["name"] == "compute")
    if not wanted <= taken:
        sys.exit(f"Shoal did not decode in full steps: by tokens, it took {dict(taken)}, not {dict(wanted)}")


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
    ) -> list[float]:
        """Returns Shoal's rates. An empty target only prints the ratio."""
        runs = {name: partial(seconds_of, action) for name, action in {"Shoal": ours, **theirs}.items()}
        seconds = take_turns(self.rounds, runs)
        rates = {name: [count / time for time in times] for name, times in seconds.items()}
        print(title)
        for name, values in rates.items():
            show(f"  {name}, {unit}", values)
        rates = with_the_best(rates)
        for name, target in targets.items():
            show(f"  Shoal over {name}", ratios(rates["Shoal"], rates[name]), target)
        return rates["Shoal"]

    @contextmanager
    def peers(self, model: Path, kinds: list[str], context: int, sequences: int = 1) -> Iterator[Peers]:
        shape = Shape.of(json.loads((model / "config.json").read_text()))
        with ExitStack() as stack:
            opened = {}
            for engine in PEERS:
                for kind in kinds:
                    file = self.folder / f"{model.name}-{kind}.gguf"
                    if not file.exists():
                        write_gguf(file, shape, kind)
                    peer = stack.enter_context(closing(PeerProcess(engine)))
                    peer.call("load", file, self.threads, context, sequences)
                    opened[f"{engine.name} {kind}"] = peer
            yield opened

    def compare_decode(
        self, title: str, ask: Ask, peers: Peers, targets: dict[str, str], context: int = 0, steps: int = 32
    ) -> list[float]:
        ids = random_ids(context)
        for engine in PEERS if context else []:
            first, *others = (peer for peer in peers.values() if peer.engine is engine)
            first.call("prefill", ids)
            for other in others:
                other.call("restore_cache", first.call("save_cache"))
        theirs: dict[str, Callable[[], object]] = {
            name: partial(peer.call, "decode", context, steps) for name, peer in peers.items()
        }
        targets = dict.fromkeys([*ENGINES, FASTER], "") | targets
        return self.compare(title, steps, partial(decode, ask, ids, steps), theirs, targets)

    def compare_prefill(
        self, title: str, ask: Ask, peers: Peers, tokens: int, targets: dict[str, str]
    ) -> None:
        theirs: dict[str, Callable[[], object]] = {
            name: partial(peer.call, "prefill", random_ids(tokens)) for name, peer in peers.items()
        }
        targets = dict.fromkeys(ENGINES, "") | targets
        self.compare(title, tokens, partial(prefill, ask, tokens), theirs, targets)

    def short_bench(self, model: Path) -> Any:
        """What `shoal bench` says of the device and its memory."""
        file = self.folder / "bench.json"
        lengths = ["--input-len", 1, "--output-len", 2, "--num-iters", 1, "--num-iters-warmup", 0]
        run(
            SHOAL,
            "bench",
            "--model",
            model,
            "--device",
            "cpu",
            "--threads",
            self.threads,
            *lengths,
            "--output",
            file,
        )
        return json.loads(file.read_text())

    def show_bandwidth_share(self, model: Path, rates: list[float]) -> None:
        """Against the best of three measurements, since a disturbed one would flatter Shoal."""
        bench = max((self.short_bench(model) for _ in range(3)), key=lambda it: it["memory_gb_per_s"])
        [case] = bench["cases"]
        most = case["decode_tokens_per_second"] / case["bandwidth_share"]
        label = f"  Shoal's share of the memory's {bench['memory_gb_per_s']:.3g} GB/s"
        show(label, [rate / most for rate in rates], f"0.95, or that over {IK}")

    def four_layers(self, part: str) -> None:
        model = molmo_layers(self.folder)
        with loaded(model, "--threads", self.threads) as ask, self.peers(model, FOUR_BITS, 4352) as peers:
            if part == "decode":
                targets = {IK: "1.15", "llama.cpp IQ4_NL": "1.25", "llama.cpp Q4_0": "1"}
                self.show_bandwidth_share(model, self.compare_decode("decode", ask, peers, targets))
            elif part == "context":
                self.compare_decode(
                    "decode at 4,096 tokens of context", ask, peers, {FASTER: "1"}, context=4096
                )
            else:
                self.compare_prefill("prefill of 128 tokens", ask, peers, 128, {FASTER: "1.1"})
                self.compare_prefill("prefill of 512 tokens", ask, peers, 512, {IK: "1.5", FASTER: "1.1"})

    def time_batches(self, model: Path, sizes: list[int]) -> batch_report.Rates:
        """Each round takes every size, so that a drift does not look like an effect of the size."""
        steps = {size: min(16, math.ceil(24 / size)) for size in sizes}
        trace = self.folder / "trace.json"
        flags = ["--threads", self.threads, "--max-num-seqs", max(64, *sizes), "--trace", trace]
        with loaded(model, *flags) as ask, self.peers(model, FOUR_BITS, 256, max(sizes)) as peers:
            runs = {}
            for size in sizes:
                runs[size, "Shoal"] = partial(seconds_of, partial(decode, ask, [], steps[size], size))
                for name, peer in peers.items():
                    runs[size, name] = partial(seconds_of, partial(peer.call, "decode", 0, steps[size], size))
            seconds = take_turns(self.rounds, runs)
        require_steps(trace, Counter({size: steps[size] * (self.rounds + 1) for size in sizes}))
        rates: batch_report.Rates = {size: {} for size in sizes}
        for (size, name), times in seconds.items():
            rates[size][name] = [size * steps[size] / time for time in times]
        return rates

    def batch(self, sizes: list[int], plot: Path | None) -> None:
        model = molmo_layers(self.folder)
        timed = self.time_batches(model, sizes)
        rates = {size: with_the_best(own) for size, own in timed.items()}
        print("decode by batch size, tok/s of all sequences, and Shoal's ratios")
        batch_report.print_table(rates, list(timed[sizes[0]]), [*ENGINES, FASTER])
        for size, own in rates.items():
            for name, target in BATCH_TARGETS.get(size, {}).items():
                show(f"  Shoal over {name} at batch {size}", ratios(own["Shoal"], own[name]), target)
        for engine in ["Shoal", *ENGINES]:
            batch_report.print_dips(rates, engine)
        if plot:
            device = self.short_bench(model)["device"].removeprefix("a CPU ")
            title = f"Decoding four layers of Molmo-72B's shape in 4 bits\n{cpu_name()} {device}"
            batch_report.draw(rates, ["Shoal", *ENGINES], title, plot)

    def experts(self) -> None:
        """Sequences start from different tokens, or they would all take the same experts."""
        model, stats = qwen_experts(self.folder, layers=4, vocabulary=1024), self.folder / "stats.json"
        targets = {FASTER: "1.1"}
        steps, batch = 16, 16

        def decode_batch(ask: Ask) -> None:
            ask([{"input_ids": [it], "max_tokens": steps, "ignore_eos": True} for it in range(batch)])

        with loaded(model, "--threads", self.threads) as ask, self.peers(model, FOUR_BITS, 512) as peers:
            self.compare_decode("experts: decode", ask, peers, targets, steps=64)
            self.compare_prefill("experts: prefill of 512 tokens", ask, peers, 512, targets)
        with (
            loaded(model, "--threads", self.threads, "--rank-stats", stats) as ask,
            self.peers(model, FOUR_BITS, 256, batch) as peers,
        ):
            theirs: dict[str, Callable[[], object]] = {
                name: partial(peer.call, "decode", 0, steps, batch) for name, peer in peers.items()
            }
            self.compare(
                f"experts: batch of {batch}",
                steps * batch,
                partial(decode_batch, ask),
                theirs,
                dict.fromkeys(ENGINES, "") | targets,
            )
        [rank] = json.loads(stats.read_text())["ranks"]
        rows = rank["expert_rows"] / rank["expert_reads"]
        print(f"  an expert that Shoal read took {rows:.2f} rows; at random, 1.55")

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
                self.compare_prefill(f"SmolLM2 in {name}: prefill of 128", ask, peers, 128, {FASTER: "1"})

    def image(self) -> None:
        """Shoal's time also holds decoding and cropping, norms and activations, and one decoder layer."""
        from torch_encoder import TorchEncoder  # late, so that the peers' processes do not load its OpenMP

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


def batch_sizes(text: str) -> list[int]:
    sizes = sorted({int(size) for size in text.split(",")})
    if sizes[0] < 1 or sizes[-1] > 128:  # the most samples of a request
        raise argparse.ArgumentTypeError("sizes go from 1 to 128")
    return sizes


def main() -> None:
    by_four_layers = ["decode", "prefill", "context"]
    parts = [*by_four_layers, "batch", "experts", "ranks", "small", "image"]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: scripts/bench.sh peer decode small"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)} (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--rounds", type=int, default=5, help="at least 5, which is the default")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="make the models here, and keep them for the next run"
    )
    parser.add_argument(
        "--batch-sizes",
        type=batch_sizes,
        default=BATCH_SIZES,
        metavar="N,...",
        help=f"for batch (default: {','.join(map(str, BATCH_SIZES))})",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw batch's rates into this SVG file")
    options = parser.parse_args()
    if options.rounds < 5 or options.threads < 1 or not set(options.parts) <= set(parts):
        parser.error(f"needs at least 5 rounds and 1 thread, and parts among {', '.join(parts)}")
    if options.plot and not ("batch" in (options.parts or parts) and options.plot.parent.is_dir()):
        parser.error("--plot needs the part batch, and a file in a folder that exists")
    print(cpu_name())
    for engine in PEERS:
        with closing(PeerProcess(engine)) as peer:
            print(peer.call("require_native_build"))
    print(f"medians and ranges of {options.rounds} rounds on {options.threads} threads, round by round")
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        contest = Contest(options.keep or Path(scratch), options.threads, options.rounds)
        contest.folder.mkdir(parents=True, exist_ok=True)
        for part in sorted(options.parts or parts, key=parts.index):
            if part in by_four_layers:
                contest.four_layers(part)
            elif part == "batch":
                contest.batch(options.batch_sizes, options.plot)
            else:
                getattr(contest, part)()


if __name__ == "__main__":
    main()
