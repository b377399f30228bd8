"""Shared storage, and the disk of the sweep's folder, when they fail."""

import errno
import fcntl
import os
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import fs

from orchestrator import SweepError
from orchestrator.errors import StorageError
from orchestrator.execution import storage as storage_module
from orchestrator.execution.storage import SharedStorage
from orchestrator.ledger.database import Ledger
from orchestrator.wording import without_credentials

WHERE = "?region=us-east-1&endpoint_override=127.0.0.1:9&scheme=http"


@given(st.text("ab/+=?#@: ", min_size=1), st.sampled_from(["s3", "https", "postgresql+psycopg"]))
def test_no_part_of_a_secret_is_shown(secret, scheme):
    shown = without_credentials(f"{scheme}://KEY:{secret}@place/runs?token=hidden")
    assert shown == f"{scheme}://place/runs"


@pytest.mark.parametrize("place", ["runs/a@b", "file:///home/a@b", "sqlite:///a@b/mlflow.db"])
def test_a_path_is_shown_whole(place):
    assert without_credentials(place) == place


@pytest.mark.parametrize("written", ["ab/c+d", "ab%2Fc%2Bd"])
def test_a_secret_key_works_as_pasted_or_escaped(written):
    storage = SharedStorage(f"s3://KEY:{written}@bucket/runs{WHERE}").within("sweep")
    filesystem, path = storage._open("inputs")
    assert filesystem.__reduce__()[1][0]["secret_key"] == "ab/c+d"
    assert path == "bucket/runs/sweep/inputs"


def test_the_error_of_a_malformed_uri_hides_the_secret():
    with pytest.raises(StorageError, match="s4://bucket failed") as raised:
        SharedStorage("s4://KEY:ab/cd@bucket", waits=()).has("anything")
    assert "ab/cd" not in str(raised.value)


@pytest.mark.parametrize(("failures", "passes"), [(2, True), (3, False)])
def test_a_passing_fault_is_waited_out(tmp_path, monkeypatch, failures, passes):
    left = iter(range(failures))

    def flaky(uri):
        if next(left, None) is not None:
            raise OSError("AWS Error SLOW_DOWN")
        return fs.LocalFileSystem(), str(tmp_path)

    monkeypatch.setattr(storage_module, "_filesystem", flaky)
    storage = SharedStorage("s3://bucket", waits=(0, 0))
    if passes:
        storage.put("entry", {})
    else:
        with pytest.raises(StorageError, match="SLOW_DOWN"):
            storage.put("entry", {})
    assert storage.has("entry") == passes


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_an_exceeded_quota_is_named_and_the_sweep_resumes(project, monkeypatch):
    project.write("plain", seeds=1)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "add", failing(sqlite3.OperationalError("disk I/O error")))
        patch.setattr(os, "fsync", nearly_at_quota(os.fsync))
        with pytest.raises(SweepError, match="Disk quota exceeded in"):
            project.drive()
    assert [trial.state for trial in project.drive()] == ["complete"]


def nearly_at_quota(fsync):
    def limited(descriptor):
        if os.fstat(descriptor).st_size > 500_000:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        fsync(descriptor)

    return limited


def test_a_file_system_without_locks_is_named(project, monkeypatch):
    project.write("plain", seeds=1)
    monkeypatch.setattr(fcntl, "flock", failing(OSError(errno.ENOLCK, "No locks available")))
    with pytest.raises(SweepError, match=r"has no file locks .* --out"):
        project.drive()
