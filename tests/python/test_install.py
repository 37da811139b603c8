"""Shoal outside its checkout: from `cmake --install`, from its .deb, and as a library."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import BIN, IMAGE, MOLMO, ROOT, TIMEOUT, shoal

BUILD = BIN.parent
OFFLINE = f"-DSHOAL_XGRAMMAR={os.environ.get('SHOAL_XGRAMMAR') or next(BUILD.glob('xgrammar-*.tar.gz'), '')}"
ASKING = ["generate", "--model", MOLMO, "--prompt", "Hi", "--image", IMAGE, "--max-tokens", 48]


def output_of(*words, exit_code=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, timeout=TIMEOUT, **options)
    assert done.returncode == exit_code, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "mon préfixe")


@pytest.fixture(scope="module")
def completion():
    return shoal(*ASKING, ranks=2).stdout


def assert_python_runs(python, completion, **variables):
    script = f"""import shoal
llm = shoal.LLM({str(MOLMO)!r}, tensor_parallel_size=2, device="cpu")
messages = [{{"role": "user", "content": "Hi", "images": [{str(IMAGE)!r}]}}]
print(llm.chat(messages, shoal.SamplingParams(temperature=0, max_tokens=48))[0].outputs[0].text)"""
    assert output_of(python, "-c", script, cwd="/", env=os.environ | variables) == completion


def assert_runs(prefix, completion):
    assert_python_runs(sys.executable, completion, PYTHONPATH=str(prefix / "lib/python3/dist-packages"))
    launcher = [prefix / "bin/shoal-run", "-n", 2]
    assert str(prefix / "bin/shoal") in output_of(*launcher, "--dry-run", *ASKING)
    task = prefix / "share/shoal/configs/runs/batch.toml"
    assert json.loads(output_of(prefix / "bin/shoal", *ASKING, "--config", task, "--show-settings"))
    evaluating = ["eval", "M", "--suite", "molmo", "--task", "mmmu", "--output", "out", "--show-settings"]
    assert json.loads(output_of(prefix / "bin/shoal", *evaluating, cwd="/"))["metric"] == ["mmmu"]
    assert "prepare-data.py" in output_of(prefix / "share/shoal/scripts/fetch-data.sh", "--help")
    assert output_of(*launcher, *ASKING, "--device", "cpu", cwd="/") == completion


def test_the_installed_launcher_runs_the_installed_program(prefix, completion):
    assert_runs(prefix, completion)


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="not Debian")
def test_the_debian_package(tmp_path, completion):
    output_of("cpack", "-B", tmp_path, cwd=BUILD)
    [package] = tmp_path.glob("shoal_*.deb")
    needed = output_of("dpkg-deb", "--field", package, "Depends")
    assert all(name in needed for name in ("openmpi-bin", "python3", "libtiff", "libhdf5", "libstdc++"))
    assert not re.search("cuda|cublas|nccl|-dev", needed)
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    assert_runs(tmp_path / "root/usr", completion)


def test_pip_installs_the_package_and_its_launcher(tmp_path, prefix, completion):
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    output_of(sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--quiet", ROOT)
    assert list(tmp_path.glob("lib/*/site-packages/shoal/py.typed"))
    version = output_of(
        tmp_path / "bin/python", "-c", "import importlib.metadata as it; print(it.version('shoal'))"
    )
    assert f"shoal {version}" == output_of(BIN / "shoal", "--version")
    assert str(ROOT / "build/bin/shoal") in output_of(tmp_path / "bin/shoal-run", "--dry-run", *ASKING)
    assert_python_runs(tmp_path / "bin/python", completion, SHOAL_PROGRAM=str(prefix / "bin/shoal"))


def test_without_cuda_the_package_is_still_made_by_component(tmp_path):
    """Otherwise it has no dependencies, which a build with CUDA cannot show."""
    output_of("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DSHOAL_CUDA=OFF", OFFLINE)
    assert 'set(CPACK_COMPONENTS_ALL "main")' in (tmp_path / "CPackConfig.cmake").read_text()


def test_a_sites_nccl_comes_before_the_systems(tmp_path):
    """NVIDIA's wheel has no libnccl.so, which a system's copy has."""
    site = tmp_path / "nccl"
    files = [site / "include/nccl.h", site / "lib/libnccl.so.2", tmp_path / "system/libnccl.so"]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    folders = [f"-DNCCL_ROOT={site}", f"-DCMAKE_SYSTEM_LIBRARY_PATH={files[2].parent}"]
    output_of("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, *folders, OFFLINE)
    assert f"NCCL_LIBRARY:FILEPATH={files[1]}\n" in (tmp_path / "CMakeCache.txt").read_text()


def build_against(prefix, source, folder):
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder)


def test_the_example_program(prefix, tmp_path, completion):
    build_against(prefix, prefix / "share/shoal/examples/generate", tmp_path)
    example = ["mpirun", "-q", "-np", 2, tmp_path / "generate"]
    assert (
        output_of(*example, MOLMO, "Hi", IMAGE, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) == completion
    )
    assert "absent.png" in output_of(*example, MOLMO, "Hi", "absent.png", exit_code=1)
    output_of(*example, tmp_path / "absent", "Hi", exit_code=2)


def completions(prefix, line):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shoal_complete; echo "${COMPREPLY[@]}"'
    file = prefix / "share/bash-completion/completions" / line.split()[0]
    path = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}"}
    return set(output_of("bash", "-c", script, file, *line.split(" "), env=os.environ | path).split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shoal s", "serve synth"),
        ("shoal generate --top", "--top-p --top-k --top-logprobs"),
        ("shoal generate --raw --no-e", "--no-enable-prefix-caching --no-enable-expert-parallel"),
        ("shoal eval --quantize ", "nf4 fp4"),
        ("shoal eval --model ", ""),
        ("shoal-run --host", "--hosts --hostfile"),
        ("shoal-run --launcher ", "auto srun mpirun"),
        ("shoal-run -n 2 g", "generate"),
        ("shoal-run -n 2 serve --po", "--port"),
    ],
)
def test_completion(prefix, line, expected):
    assert completions(prefix, line) == set(expected.split())


def test_every_help_has_an_example(prefix):
    commands = [[BIN / "shoal", name] for name in completions(prefix, "shoal ") if not name.startswith("-")]
    assert len(commands) == 13
    scripts = [[script] for script in (ROOT / "scripts").glob("*.*") if os.access(script, os.X_OK)]
    for words in [[BIN / "shoal"], [ROOT / "launcher/shoal-run"], *commands, *scripts]:
        assert re.search(r"^examples?:", output_of(*words, "--help"), re.I | re.M), words
