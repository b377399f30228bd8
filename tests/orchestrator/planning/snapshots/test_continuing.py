"""Running a sweep again after the project has changed."""

import shutil

import pytest
from typer.testing import CliRunner

from orchestrator import InputError, SweepError
from orchestrator.cli import app

CODE = """
def train(config, seed):
    from lib.model import X
    [open(name).read() for name in ("config.json", "data/train.txt", "ignored/train.txt")]
    yield {"score": X}
"""
FILES = {
    "lib/model.py": "X = 1",
    "config.json": "{}",
    "conf/a.yaml": "a: 1",
    "data/train.txt": "1",
    "ignored/train.txt": "1",
    ".gitignore": "ignored\n",
    "README.md": "",
    "results/table.csv": "",
    "look.ipynb": "",
}


@pytest.fixture
def before(sweep):
    return sweep(CODE, FILES, reuse=True)


@pytest.mark.parametrize(
    "name", ["lib/model.py", "config.json", "conf/a.yaml", "data/train.txt", "ignored/train.txt"]
)
def test_an_edited_file_is_named(sweep, before, name):
    with pytest.raises(
        InputError, match=f"(?s){name} has changed.*--accept-changes.*--name"
    ) as raised:
        sweep(files={name: "X = 22"})
    assert ("--stored-code" in str(raised.value)) == (name != "ignored/train.txt")
    assert sweep(accept_changes=True) == sweep() == before


def test_new_and_deleted_code_and_data_are_named(sweep, project, before):
    (project.folder / "config.json").unlink()
    with pytest.raises(InputError) as raised:
        sweep(files={"lib/new.py": "", "data/more.txt": "", "ignored/more.txt": ""})
    changes = {line.strip() for line in str(raised.value).splitlines()[1:-1]}
    new = {f"{name} is new" for name in ("lib/new.py", "data/more.txt", "ignored/more.txt")}
    assert changes == {"config.json is gone", *new}


def test_prose_specs_clutter_and_touched_data_stop_nothing(sweep, project, before):
    names = ["README.md", "look.ipynb", "nohup.out", "sweep.log", "notes.txt", "result.json"]
    names += ["results/table.csv", "results/more.csv"]
    names += ["exported/config.json", "lib/.model.py.swp", ".idea/workspace.xml"]
    files = dict.fromkeys(names, "new") | {"ignored/train.txt": "1"}
    files |= {"other.yaml": "command: x", "longer.yaml": "extends: other.yaml\nseeds: 9"}
    first, second = sweep(files=files, overrides=["seeds=2"])
    assert [first] == before
    assert second.environment["snapshot"] == first.environment["snapshot"]


def test_stored_code_goes_on_without_the_project_but_not_with_other_data(sweep, project, before):
    (project.folder / "train.py").write_text("syntax error")
    shutil.rmtree(project.folder / "lib")
    assert [t.objective for t in project.drive("seeds=2", stored_code=True)] == [1, 1]
    (project.folder / "ignored" / "train.txt").write_text("2")
    with pytest.raises(InputError, match=r"ignored/train\.txt has changed"):
        project.drive(stored_code=True)


def test_a_new_arm_may_name_a_new_file(sweep, project):
    code = "def train(config, seed): yield {'score': int(open(config['data']).read())}"
    sweep(code, {"data/a": "1"}, ablate={"data": ["data/a"]}, reuse=True)
    trials = sweep(files={"data/b": "2"}, overrides=["ablate.data=[data/a, data/b]"])
    assert [trial.objective for trial in trials] == [1, 2]


@pytest.mark.parametrize("key", ["watch", "base"])
def test_a_path_outside_is_watched_if_the_spec_names_it(sweep, project, key):
    (outside := project.folder.parent / "outside").write_text("1")
    sweep(
        CODE, FILES, reuse=True, **{key: [str(outside)] if key == "watch" else {"x": str(outside)}}
    )
    outside.write_text("2")
    with pytest.raises(InputError, match="outside has changed"):
        sweep()


def test_a_project_can_move_and_its_trainable_be_renamed(sweep, project, before):
    project.folder = shutil.copytree(project.folder, project.folder.with_name("moved"))
    project.spec_file = project.folder / "toy.yaml"
    (project.folder / "train.py").rename(project.folder / "fit.py")
    assert sweep(overrides=["trainable=fit.py:train", "seeds=2"])[:1] == before
    with pytest.raises(InputError, match=r"model\.py has changed"):
        sweep(files={"lib/model.py": "X = 22"}, overrides=["trainable=fit.py:train"])


def test_code_that_never_gave_a_score_can_be_mended(sweep):
    assert sweep(CODE, {"lib/model.py": ""}, reuse=True)[-1].state == "failed"
    assert sweep(files=FILES)[-1].state == "complete"


def test_status_says_why_a_sweep_stopped(project):
    project.write()
    with pytest.raises(SweepError):
        project.drive(steps=2)
    assert "Why it stopped: killed" in CliRunner().invoke(app, ["status", "runs/toy"]).stdout
    project.drive()
    assert "stopped" not in CliRunner().invoke(app, ["status", "runs/toy"]).stdout
