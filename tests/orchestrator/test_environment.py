import subprocess
import sys

import pytest

from orchestrator.environment import for_trials


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU's OpenMP only on Linux")
def test_a_trials_idle_threads_spin_only_briefly(monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    shown = subprocess.run(
        [sys.executable, "-c", "import torch"],
        env=for_trials() | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert "GOMP_SPINCOUNT = '1000'" in shown.stderr


def test_the_users_own_wait_policy_wins(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    assert "GOMP_SPINCOUNT" not in for_trials()
