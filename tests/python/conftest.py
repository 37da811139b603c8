import shutil
import signal

import pytest

pytest.register_assert_rewrite("evaluations", "harness", "jobs", "references", "saved_checkpoints", "servers")
from harness import GEMMA, MOLMO, REAL_MODEL, downloaded, shoal  # noqa: E402
from jobs import Job  # noqa: E402
from nodes import Nodes  # noqa: E402
from servers import servers_in  # noqa: E402

ALL_SKIPPED = 77  # SKIP_RETURN_CODE in tests/CMakeLists.txt

# A shell's `&` has SIGINT ignored, which the programs under test would inherit and respect.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_model():
    return downloaded(REAL_MODEL)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Three hosts on one bridge."""
    with Nodes(tmp_path_factory.mktemp("nodes")) as made:
        yield made


@pytest.fixture
def start(tmp_path):
    """Starts commands in the background, and ends what is left of them."""
    started = []

    def start_one(*words, **options):
        started.append(Job(words, tmp_path, **options))
        return started[-1]

    yield start_one
    for job in started:
        job.clean_up()


@pytest.fixture
def serve(tmp_path):
    """Starts servers for one test."""
    with servers_in(tmp_path) as start_one:
        yield start_one


@pytest.fixture(scope="module")
def shared_serve(tmp_path_factory):
    """Starts servers for a file of tests."""
    with servers_in(tmp_path_factory.mktemp("servers")) as start_one:
        yield start_one


@pytest.fixture
def molmo_copy(tmp_path):
    return shutil.copytree(MOLMO, tmp_path / "my modèl", copy_function=shutil.copyfile)


def pytest_sessionfinish(session, exitstatus):
    """A file whose tests were all skipped must not show as passed in CTest."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == pytest.ExitCode.OK and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = ALL_SKIPPED


@pytest.fixture
def emulate(monkeypatch):
    """Generates on a machine that the emulation makes up."""

    def run(
        *flags,
        model=GEMMA,
        device="cuda",
        prompt="Hi",
        tokens=2,
        temperature=0,
        ranks=1,
        each_rank="",
        exit_code=0,
        **machine,
    ):
        """The log. `each_rank` is shell code that runs first, with the rank in $rank."""
        for name, value in machine.items():
            monkeypatch.setenv(f"SHOAL_EMULATED_{name.upper()}", str(value))
        return shoal(
            *["generate", "--model", model, "--device", device, "--prompt", prompt, "--ignore-eos"],
            *["--temperature", temperature, "--max-tokens", tokens, *flags],
            ranks=ranks,
            wrapper=["sh", "-c", f'rank=$OMPI_COMM_WORLD_RANK\n{each_rank}\nexec "$@"', "sh"],
            program="shoal-cuda-emulated",
            exit_code=exit_code,
        ).stderr

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return run
