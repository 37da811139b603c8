#!/usr/bin/env python3
"""The planner's projections for Molmo-72B in nf4 on H100s, as a Markdown table. Nothing is measured."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measuring import MOLMO_72B, ROOT, SHOAL

NODE = ROOT / "configs/clusters/8xh100.toml"
INFINIBAND = "[links.between_nodes]\nlatency_us = 5\ngb_per_s = 45\n"  # 400 Gbit/s


def plan(cluster: Path, objective: str) -> Any:
    words = ["plan", "--model", str(MOLMO_72B), "--cluster", str(cluster), "--optimize", objective, "--json"]
    return json.loads(subprocess.check_output([str(SHOAL), *words]))


def main() -> None:
    print("| GPUs | For latency: tp × pp × dp | Projected first token, s | Decode, tokens/s", end=" ")
    print("| For throughput | Projected tokens/s |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Path(scratch, "cluster.toml")
        for gpus in (2, 4, 8, 16, 32, 64):
            nodes = f"ranks = {min(gpus, 8)}\ncount = {max(gpus // 8, 1)}"
            cluster.write_text(NODE.read_text().replace("ranks = 8", nodes) + INFINIBAND)
            lone, busy = plan(cluster, "latency"), plan(cluster, "throughput")
            layouts = ["{tp} × {pp} × {dp}".format(**it) for it in (lone, busy)]
            lone_speeds = "{first_token_seconds:.3f} | {decode_tokens_per_second:.0f}".format(
                **lone["predicted"]
            )
            busy_speed = busy["predicted"]["full_load_tokens_per_second"]
            print(f"| {gpus} | {layouts[0]} | {lone_speeds} | {layouts[1]} | {busy_speed:,.0f} |")


if __name__ == "__main__":
    main()
