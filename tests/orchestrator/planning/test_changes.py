"""Going on with a stored sweep after its spec, code, data or machine have changed."""

import json

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.planning import provenance
from orchestrator.reports.stored import read_results
from trainables import digests

OWN = "def train(config, seed):\n    yield {'accuracy': config.get('x', 0) + seed % 7 / 100}\n"


def own(project, code=OWN, **spec):
    (project.folder / "own.py").write_text(code)
    project.write(**spec)
    project.spec_file.write_text(
        project.spec_file.read_text().replace("toys.py:hill", "own.py:train")
    )


def test_an_edited_comment_can_be_accepted_and_the_report_says_so(project):
    own(project, ablate={"x": [1, 2]})
    before = project.drive()
    own(project, f"# a comment\n{OWN}", ablate={"x": [1, 2]})
    with pytest.raises(InputError, match=r"(?s)own\.py has changed.*--accept-changes"):
        project.drive()
    after = project.drive("seeds=4", accept_changes=True)
    assert (after[:6], len(after)) == (before, 8)
    assert after[0].environment["snapshot"] != after[-1].environment["snapshot"]
    assert project.drive("seeds=4") == after
    [notice] = read_results(project.sweep_folder).notices
    assert "After trial 6, own.py has changed" in notice


def test_changed_data_can_be_accepted_but_a_changed_setting_cannot(project):
    (project.folder / "data.json").write_text("[0.25]")
    project.write("hooked", ablate={"scale": [1, 2]}, base={"data": "data.json"})
    before = project.drive()
    (project.folder / "data.json").write_text("[0.25] ")
    with pytest.raises(InputError, match="seed was 0"):
        project.drive("seed=1", accept_changes=True)
    assert project.drive(accept_changes=True) == project.drive() == before
    (project.folder / "data.json").write_text("[0.25]")
    with pytest.raises(InputError, match=r"data\.json has changed"):
        project.drive()


def test_a_new_revision_of_the_trainable_stops_a_resume(project):
    own(project, OWN + "def train_revision():\n    import os\n    return int(os.environ['REV'])")
    project.monkeypatch.setenv("REV", "1")
    project.drive()
    project.monkeypatch.setenv("REV", "2")
    with pytest.raises(InputError, match="from revision 1 to 2"):
        project.drive()


def test_each_trial_keeps_what_it_ran_on(project):
    project.write(seeds=1)
    [first], manifest = project.drive(), (project.sweep_folder / "manifest.json").read_text()
    project.monkeypatch.setattr(provenance, "hardware", lambda: "another machine")
    assert project.drive() == [first]
    assert (project.sweep_folder / "manifest.json").read_text() == manifest
    machines = [trial.environment["hardware"] for trial in project.drive("seeds=2")]
    assert machines == [json.loads(manifest)["hardware"], "another machine"]
    assert first.environment["torch"] == provenance.versions()["torch"]


def test_going_back_to_more_seeds_adds_none(project):
    project.write(seeds=5)
    for seeds in (5, 2, 5):
        project.drive(f"seeds={seeds}")
    assert not read_results(project.sweep_folder).earlier_seeds


def test_fewer_trials_replicate_the_winner_of_the_smaller_budget(project):
    project.write("plain", search={"x": {"int": [1, 40]}}, sampler="random", trials=12, seeds=1)
    first, *_, replicate = project.drive()
    assert replicate.winner != first.id
    assert project.drive("trials=1")[-1].winner == first.id
    assert len(orchestrator.load(project.sweep_folder).trials.query("not superseded")) == 2


def test_a_large_input_folder_is_hashed_once(project):
    (project.folder / "many").mkdir()
    for number in range(4200):
        (project.folder / "many" / str(number)).touch()
    fetch = "from pathlib import Path\ndef train_fetch(config, data_dir, sample):\n"
    own(project, f"{OWN}{fetch}    return {{'data': Path(__file__).with_name('many')}}", seeds=8)
    before = digests._file_digest.cache_info().misses
    project.drive()
    assert digests._file_digest.cache_info().misses - before < 4300
