import shutil
from pathlib import Path

import huggingface_hub
import pytest

pytest.register_assert_rewrite("harness", "references")
from harness import MOLMO, REAL_MODEL  # noqa: E402


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small trained model, in the Hugging Face cache."""
    try:
        return Path(huggingface_hub.snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be fetched: {error}")


@pytest.fixture
def molmo_copy(tmp_path):
    return shutil.copytree(MOLMO, tmp_path / "my modèl", copy_function=shutil.copyfile)
