import json
import os
import time

import pytest

from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Reply
from orchestrator.execution.storage import LocalStorage
from orchestrator.planning import cache_size
from orchestrator.sweep import RunOptions, open_sweep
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


def test_trimming_removes_the_least_recently_used_and_spares_the_recent(cache, monkeypatch):
    for key, days in enumerate([3, 2, 0]):
        used = time.time() - days * 86_400
        os.utime(cache.entry("text", key, writing("x" * 1000)), (used, used))
    for limit, kept in [("2e-6", [False, True, True]), ("0", [False, False, True])]:
        monkeypatch.setenv("ORCHESTRATE_CACHE_GB", limit)
        cache_size.trim(spare_since=time.time() - 60)
        assert [cache.has("text", key) for key in range(3)] == kept


def test_trials_keep_the_cache_within_its_limit_and_never_lose_what_they_use(cache, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_CACHE_GB", "3.5e-6")
    with cache_size.bounded(cache):
        cache.entry("text", "in use", writing("x" * 1000))
        for key in range(5):
            with cache_size.bounded(other := Cache()):
                os.utime(other.entry("text", key, writing("x" * 1000)), (2e9 + key,) * 2)
            assert len(cache_size.entries()) <= 3
        assert [key for key in ["in use", *range(5)] if cache.has("text", key)] == ["in use", 3, 4]
        for entry in cache_size.entries():
            cache_size.remove(entry)
        assert [entry.size for entry in cache_size.entries()] == [1000]


def test_a_crashed_trial_pins_nothing(cache):
    cache.pins = cache.root / cache_size.PINS / f"{2**22 + 1}.x"  # past the highest process id
    cache.pins.mkdir(parents=True)
    cache.entry("text", 1, writing("x"))
    assert sum(map(cache_size.remove, cache_size.entries())) == 1


def test_a_file_in_the_place_of_an_entry_is_replaced(cache):
    folder = cache.entry("text", 1, writing("x"))
    cache_size.remove(*cache_size.entries())
    folder.touch()
    assert (cache.entry("text", 1, writing("again")) / "data").read_text() == "again"


def test_a_trial_is_not_started_while_another_trains_a_stage_that_it_needs(project):
    (project.folder / "staged.py").write_text(
        "def train(config, seed): yield {}\n"
        "def train_shared_stages(config): return {'early': config['early']}\n"
    )
    ablate = {"early": [1, 2], "late": [1, 2, 3]}
    spec = {"trainable": "staged.py:train", "objective": {"metric": "accuracy"}, "seeds": 1}
    project.spec_file.write_text(json.dumps(spec | {"ablate": ablate}))
    with open_sweep(project.resolve(), RunOptions()) as (sweep, ledger):
        driver = Driver(sweep, ledger, LocalStorage(project.folder / "work"), lambda trial: None)

        def start_all():
            return list(iter(driver.next_work, None))

        first, second = start_all()
        assert (first.config["early"], second.config["early"], len(ledger.trials())) == (1, 2, 2)
        driver.on_reply(first, Reply([{"stage": "early", "progress": 0.5}]))
        assert start_all() == []
        driver.on_reply(first, Reply([{"stage": "early", "progress": 1.0}]))
        assert [work.config["early"] for work in start_all()] == [1, 1]
        driver.on_reply(second, Reply(done=True, error="it broke"))
        assert [work.config["early"] for work in start_all()] == [2]


def test_the_command_shows_and_clears_the_cache(cache, project):
    cache.entry("text", 1, writing("x" * 2000))
    assert "text: 2.0 kB in 1 entries" in project.run("cache")[0]
    assert "Freed 2.0 kB" in project.run("cache", "--clear")[0]
    assert not cache.has("text", 1)
