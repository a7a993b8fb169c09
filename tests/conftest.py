import os
import shutil
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
import torch

from maxparity.candidate import mojo_imports  # noqa: F401
from maxparity.pipeline.workers.pool import ProcessPool
from support.checkout import copy_checkout
from support.models import save_model
from support.pipeline import run_stages, write_reports

# The thread pools of MAX and PyTorch spin while they wait, so workers must not share cores.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, own := cores[int(worker[2:]) % count :: count] or cores)
    torch.set_num_threads(len(own))


@pytest.fixture(scope="module", autouse=True)
def _ports_are_forgotten(tmp_path_factory):
    """Many ports are called `port`, and the next file's tests may import another of that name."""
    yield
    made = str(tmp_path_factory.getbasetemp())
    sys.path[:] = [path for path in sys.path if not path.startswith(made)]
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(made):
            del sys.modules[name]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def own_compile_cache(request):
    """Tests on the other worker assert that nothing enters the usual compile cache."""
    usual = Path.home() / ".cache/modular"
    own = Path.home() / ".cache/maxparity-tests" / request.path.stem
    if (usual / ".max_cache").exists():
        shutil.copytree(usual / ".max_cache", own / ".max_cache", dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("MODULAR_CACHE_DIR", str(own))
        yield


@pytest.fixture
def only_as_declared(monkeypatch):
    """Judge a 16-bit PyTorch candidate by its own noise, as where float32 would not fit."""
    monkeypatch.setattr("maxparity.records.plan.Sizes.fits_in_float32", lambda *_: False)


@pytest.fixture
def settings(tiny, shared_store, tmp_path):
    """A PyTorch candidate on the tiny model."""
    return {
        "model": str(tiny),
        "control_model": str(tiny),
        "candidate_backend": "torch",
        "devices": "cpu",
        "out": str(tmp_path / "out"),
        "store": str(shared_store),
    }


@pytest.fixture(scope="session")
def workers():
    with closing(ProcessPool()) as pool:
        yield pool


@pytest.fixture
def verdict_of_port(tiny, shared_store, workers, tmp_path):
    """Take a MAX port through the whole pipeline: Snakemake, and workers that stay warm."""

    def run(port=None, **overrides):
        given = {"model": tiny, "out": tmp_path / "out", "store": shared_store} | overrides
        given |= {"custom_architectures": port} if port else {}
        return write_reports(run_stages(as_typed(given), pool=workers))[0]

    return run


@pytest.fixture
def verdict_of(settings, tmp_path):
    """The same pipeline for a PyTorch candidate, whose calls run in this process.

    `patch` is the body of the candidate's patch(model).
    """

    def run(patch=None, **overrides):
        if patch:
            body = textwrap.indent(textwrap.dedent(patch), "    ")
            source = f"import torch\n\ndef patch(model):\n    net = model.base_model\n{body}"
            (tmp_path / "fault.py").write_text(source)
            overrides["candidate_patch"] = tmp_path / "fault.py"
        return write_reports(run_stages(settings | as_typed(overrides)))[0]

    return run


def as_typed(settings):
    return {
        key: value if isinstance(value, dict | list) else str(value)
        for key, value in settings.items()
    }
