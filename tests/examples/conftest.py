import shutil
from importlib.util import find_spec

import pytest

from tests.support import ROOT, local_model_url, require


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Copies an example, so that its runs stay out of the checkout."""
    monkeypatch.delenv("MODEL_URL", raising=False)
    ignored = shutil.ignore_patterns(".ageval", "__pycache__")
    return lambda name: shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=ignored)


@pytest.fixture
def real_model():
    """The variables that switch an example to the local model."""
    require(find_spec("langchain_openai"), "the models extra is not installed")
    return {"MODEL_URL": local_model_url(), "MODEL_NAME": "smol360"}
