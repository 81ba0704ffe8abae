import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings
from rig import ROOT, Processes, need, unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """`make quick` leaves out whatever starts other programs."""
    for item in items:
        if "processes" in item.fixturenames or {"system", "cli"} & set(item.path.relative_to(ROOT).parts):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """Other people's papers, data and worlds, which stand beside the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        unavailable("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def js(tmp_path_factory):
    """A copy of examples/js and the core beside it, installed as its README says."""
    root = tmp_path_factory.mktemp("checkout")
    for part in ("docs", "js", "examples/js"):
        shutil.copytree(ROOT / part, root / part, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(
        [need("npm"), "install", "--no-audit", "--no-fund"], cwd=(folder := root / "examples/js"), check=True
    )
    return folder


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
