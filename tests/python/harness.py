"""Runs the built programs as a user would. CTest sets SHOAL_BIN and Open MPI's variables."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MOLMO = DATA / "molmo/model"
GEMMA = DATA / "gemma3/model"
COGVLM = DATA / "cogvlm/model"
PADDLE = DATA / "paddleocr-vl/model"
QWEN = DATA / "qwen3_5/model"
COGWAM = DATA / "cogwam/model"
IMAGE = DATA / "molmo/images/wide.png"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

BIN = Path(os.environ["SHOAL_BIN"]).resolve()
HOST = socket.gethostname()
TIMEOUT = 600
SHOAL_RUN = [ROOT / "launcher/shoal-run", "--shoal", BIN / "shoal"]
GREEDY = {"temperature": 0, "ignore_eos": True}


def as_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def from_lines(text):
    """Only a line feed ends a line; `splitlines` would also cut at U+2028."""
    return [json.loads(line) for line in text.split("\n") if line]


def only_line(log):
    lines = log.splitlines()
    assert len(lines) == 1, log
    return lines[0]


def command(*arguments, ranks=1, wrapper=(), program="shoal"):
    """Commands that run a model keep to CPUs unless a later flag says otherwise."""
    if arguments[:1] in (("generate",), ("act",), ("eval",), ("serve",), ("bench",)):
        arguments = [arguments[0], "--device", "cpu", *arguments[1:]]
    launcher = ["mpirun", "-q", "-np", ranks] if ranks > 1 else []
    return [str(word) for word in [*launcher, *wrapper, BIN / program, *arguments]]


def shoal(*arguments, stdin="", exit_code=0, **launch):
    """The finished process, whose output was valid UTF-8."""
    done = subprocess.run(
        command(*arguments, **launch),
        input=stdin.encode(),
        capture_output=True,
        timeout=TIMEOUT,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
    assert done.returncode == exit_code, done.stderr
    return done


def report(*arguments, exit_code=0):
    return json.loads(shoal(*arguments, "--json", exit_code=exit_code).stdout)


def generate(model, requests, *flags, tp=1, pp=1, precision="f32", verb="generate", **options):
    arguments = ["--model", model, "--input", "-", "--tp", tp, "--pp", pp, "--precision", precision, *flags]
    done = shoal(verb, *arguments, ranks=tp * pp, stdin=as_lines(requests), **options)
    results = from_lines(done.stdout)
    assert len(results) == len(requests)
    return results


def speculate(model, requests, *flags, **options):
    """The results, and how many draft tokens were accepted and how many proposed."""
    done = shoal("generate", "--model", model, "--input", "-", *flags, stdin=as_lines(requests), **options)
    counts = re.search(r"(\d+) of (\d+) draft tokens", done.stderr)
    return from_lines(done.stdout), *map(int, counts.groups() if counts else (0, 0))


def act(model, requests, *flags, **options):
    return generate(model, requests, *flags, verb="act", **options)


def downloaded(name):
    """The folder of a trained model, in the Hugging Face cache. Without it, the test is skipped."""
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{name} cannot be fetched: {error}")


def unpacked(package, version):
    """The files of a package that is not installed, since it would bring many others. Without it, the test is
    skipped."""
    folder = Path(sys.prefix) / "unpacked" / f"{package}-{version}"
    if not folder.exists():
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            "--target",
            folder,
        ]
        done = subprocess.run(
            [*pip, f"{package}=={version}"], capture_output=True, text=True, timeout=TIMEOUT
        )
        if done.returncode != 0:
            pytest.skip(f"{package} cannot be fetched: {done.stderr}")
    return folder / package


def copy_of(model, folder, *left_out):
    return shutil.copytree(
        model, folder, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns(*left_out)
    )


def probe(*requests):
    done = subprocess.run(
        [BIN / "text-probe"],
        input=as_lines(requests).encode(),
        stdout=subprocess.PIPE,
        check=True,
        timeout=TIMEOUT,
    )
    return from_lines(done.stdout.decode())


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def synthesize(folder, config, *flags):
    """A random checkpoint of a configuration, below `folder`."""
    (folder / "config.json").write_text(json.dumps(config))
    shoal("synth", "--model", folder / "config.json", "--output", folder / "model", *flags)
    return folder / "model"
