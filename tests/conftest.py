import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # as the command does
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Plots take most of a report's time. Tests that are about them use `with_plots`.
os.environ.setdefault("ORCHESTRATE_NO_PLOTS", "1")
# Nothing listens on this port, so a test that forgets its data cannot reach the real host.
os.environ["ORCHESTRATE_DATA_URL"] = "http://127.0.0.1:9"
for name in ("ORCHESTRATE_DATA_DIR", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores have workers of their own
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must not import the other tests, which need Ray and MLflow."""
    here = Path(__file__).parent
    if config.option.markexpr == "gpu" and collection_path.parent == here:
        return collection_path.name != "gpu"
    return None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ORCHESTRATE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def with_plots(monkeypatch):
    monkeypatch.delenv("ORCHESTRATE_NO_PLOTS")


@pytest.fixture
def serial(monkeypatch):
    """`run_sweep` and `orchestrate sweep` run their trials in this process, in place of on Ray."""
    from orchestrator.cluster.launch import RayBackend
    from orchestrator.execution.backend import SerialBackend

    monkeypatch.setattr(RayBackend, "start", lambda _, *sweep: SerialBackend().start(*sweep))


@pytest.fixture(scope="session")
def tiny_bert():
    return "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture(scope="session")
def public_data():
    """The folder that holds cs224n/, formats/ and nli/."""
    folder = os.environ.get("BEAKER_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set BEAKER_TEST_DATA to the folder of public data sets")
    return Path(folder).absolute()
