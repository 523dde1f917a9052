"""Fixtures for every test."""

import gc
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

# On small matrices extra BLAS threads only busy-wait. This must precede the import of numpy.
for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")


def pytest_collection_finish():
    """Exclude the imported modules and the test items from later garbage collections."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings and maps, which are not part of the repository."""
    if not (directory := os.environ.get("PF_LOCALIZATION_DATA")):
        pytest.skip("set PF_LOCALIZATION_DATA to the directory of real recordings")
    path = Path(directory).resolve()
    assert path.is_dir(), f"PF_LOCALIZATION_DATA names {path}, which is not a directory"
    return path


@pytest.fixture
def default_signal_dispositions():
    """Let subprocesses receive SIGINT and SIGHUP, which `pytest &` and nohup make them ignore."""
    numbers = [n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.
    yield
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)


@pytest.fixture
def without_scale_search(monkeypatch):
    """Disable the search for a wrong map scale, which takes seconds whenever scans fit poorly.

    Its only result is a warning: test_map_validation.py checks that it changes no estimate.
    """
    from pf_localization.models.lidar import map_validation

    parameters = replace(map_validation.PARAMETERS, max_search_count=0)
    monkeypatch.setattr(map_validation, "PARAMETERS", parameters)
