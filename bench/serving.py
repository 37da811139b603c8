#!/usr/bin/env python3
"""A server under load, beside `generate --input` on the same requests.

Usage: bench/serving.py [--rounds N] [--requests N] [FLAG...], where the flags go to both commands.
It needs two idle cores: one for the model, and one for the server's threads and the clients.
"""

import argparse
import asyncio
import json
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measuring import SHOAL, TINY, run, show

CLIENTS = 64
DROP_EVERY = 10
NEAR_TIE = 1e-3  # of log-probabilities, within which a batch's companions may tip a choice
Json = dict[str, Any]


def make_requests(count: int) -> list[Json]:
    dice = random.Random(0)
    return [
        {
            "input_ids": [dice.randrange(3, 500) for _ in range(dice.randint(8, 32))],
            "max_tokens": dice.randint(16, 48),
        }
        for _ in range(count)
    ]


def generate(folder: Path, flags: list[object]) -> tuple[list[Json], float]:
    """The results, and the seconds that they took after the load."""
    output = Path(tempfile.mkdtemp(dir=folder)) / "results.jsonl"
    log = run(SHOAL, "generate", *flags, "--input", folder / "requests.jsonl", "--output", output)
    return [json.loads(line) for line in output.read_bytes().splitlines()], float(
        re.findall(r"requests in (\S+) s", log)[0]
    )


@dataclass
class Load:
    """Streaming clients, each on a connection of its own until it drops a request."""

    requests: list[Json]
    port: int
    pid: int
    outputs: dict[int, list[int]] = field(default_factory=dict)
    megabytes: list[float] = field(default_factory=list)  # the server's, after each tenth of the requests

    def tokens_wanted(self, index: int) -> int:
        return int(self.requests[index]["max_tokens"]) // (2 if index % DROP_EVERY == 0 else 1)

    async def run(self) -> None:
        left = list(reversed(range(len(self.requests))))
        await asyncio.gather(*(self.be_client(left) for _ in range(CLIENTS)))

    async def be_client(self, left: list[int]) -> None:
        while left:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            while left and await self.ask(left.pop(), reader, writer):
                pass
            writer.close()

    async def ask(self, index: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Returns whether the connection can go on."""
        request = self.requests[index]
        body = json.dumps(
            {
                "prompt": request["input_ids"],
                "max_tokens": request["max_tokens"],
                "stream": True,
                "return_token_ids": True,
            }
        )
        writer.write(f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        if b" 200 " not in (head := await reader.readuntil(b"\r\n\r\n")):
            sys.exit(f"request {index} got {head!r}")
        tokens = self.outputs[index] = []
        if len(self.outputs) % (len(self.requests) // 10) == 0:
            self.megabytes.append(
                int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024
            )
        while chunk := (await reader.readuntil(b"\r\n") and await reader.readuntil(b"\r\n")).strip():
            tokens += map(int, re.findall(rb'"token_ids":\[(\d+)\]', chunk))
            if index % DROP_EVERY == 0 and len(tokens) >= self.tokens_wanted(index):
                return False
        return True

    async def metric(self, name: str) -> float:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
        text = (await reader.read()).decode()
        writer.close()
        return float(re.findall(rf"\nshoal_{name} (\S+)", text)[0])


def serve(requests: list[Json], flags: list[object]) -> tuple[Load, float]:
    words = [str(word) for word in [SHOAL, "serve", "--port", 0, *flags]]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next((line for line in server.stderr or [] if "ready at" in line), None)
            load = Load(
                requests, int((ready or sys.exit("the server did not start")).rpartition(":")[2]), server.pid
            )
            start = time.monotonic()
            asyncio.run(load.run())
            seconds = time.monotonic() - start
            time.sleep(1)
            if pages := asyncio.run(load.metric("kv_cache_pages_used")):
                sys.exit(f"{pages} pages were not returned")
            return load, seconds
        finally:
            server.send_signal(signal.SIGUSR1)


def count_tipped(load: Load, expected: list[Json]) -> int:
    """Exits at an output that is cut short, or differs other than at a near tie."""
    tipped = 0
    for index, result in enumerate(expected):
        tokens = load.outputs[index]
        if not load.tokens_wanted(index) <= len(tokens) <= len(result["token_ids"]):
            sys.exit(f"output {index} has {len(tokens)} tokens")
        for token, (best, second) in zip(tokens, result["top_logprobs"], strict=False):
            if token == best[0]:
                continue
            if token != second[0] or best[1] - second[1] > NEAR_TIE:
                sys.exit(f"output {index} is wrong")
            tipped += 1
            break
    return tipped


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: bench/serving.py --rounds 5", allow_abbrev=False
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2000)
    options, given = parser.parse_known_args()
    flags = [
        "--model",
        TINY,
        "--device",
        "cpu",
        "--threads",
        1,
        "--precision",
        "f32",
        "--temperature",
        0,
        "--ignore-eos",
        *given,
    ]
    requests = make_requests(options.requests)
    ratios, rates, growths, tipped = [], [], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "requests.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
        expected, _ = generate(folder, [*flags, "--top-logprobs", 2])
        for _ in range(options.rounds):
            _, batch_seconds = generate(folder, flags)
            load, seconds = serve(requests, flags)
            tipped += count_tipped(load, expected)
            # What the server draws for a client that has left is not counted.
            rates.append(sum(map(load.tokens_wanted, range(len(requests)))) / seconds)
            ratios.append(rates[-1] * batch_seconds / sum(request["max_tokens"] for request in requests))
            growths.append(load.megabytes[-1] - load.megabytes[4])
    print(f"{len(requests)} requests from {CLIENTS} clients, a tenth dropped midway; medians and ranges")
    print(f"no output is wrong or lost ({tipped} tipped at a near tie), and all pages came back")
    show("tokens delivered per second", rates)
    show("as a part of generate's rate", ratios, "0.9")
    show(f"memory gained in the second half, MiB (of {load.megabytes[-1]:.0f})", growths)


if __name__ == "__main__":
    main()
