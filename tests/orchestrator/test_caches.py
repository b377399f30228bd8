import os
import time

import pytest

from orchestrator.execution import cache_size
from trainables.cache import Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_CACHE_DIR", str(tmp_path))
    return Cache()


def writing(text):
    return lambda folder: (folder / "data").write_text(text)


def test_a_half_written_or_damaged_entry_is_never_used(cache):
    def crash(folder):
        writing("half")(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("text", 1, crash)
    file = cache.entry("text", 1, writing("whole")) / "data"
    assert cache.entry("text", 1, crash) == file.parent
    file.write_text("who")
    assert (cache.entry("text", 1, writing("again")) / "data").read_text() == "again"


def test_a_changed_file_makes_another_entry(cache, tmp_path):
    source = tmp_path / "source"
    source.write_text("a")
    cache.entry("text", [source], writing("a"))
    source.write_text("bb")
    assert not cache.has("text", [source])


def test_trimming_removes_the_least_recently_used_and_spares_what_is_in_use(cache, monkeypatch):
    for key, days in enumerate([3, 2, 0]):
        used = time.time() - days * 86_400
        os.utime(cache.entry("text", key, writing("x" * 1000)), (used, used))
    for limit, kept in [("2e-6", [False, True, True]), ("0", [False, False, True])]:
        monkeypatch.setenv("ORCHESTRATE_CACHE_GB", limit)
        cache_size.trim(spare_since=time.time())
        assert [cache.has("text", key) for key in range(3)] == kept


def test_the_command_shows_and_clears_the_cache(cache, project):
    cache.entry("text", 1, writing("x" * 2000))
    assert "text: 2.0 kB in 1 entries" in project.run("cache")[0]
    assert "Freed 2.0 kB" in project.run("cache", "--clear")[0]
    assert not cache.has("text", 1)
