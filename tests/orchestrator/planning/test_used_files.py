"""A change to anything that the trials used stops a resume, and names the file."""

import shutil

import pytest

from orchestrator import InputError

HELPER = {"lib/model.py": "X = 1"}
ON_PATH = "import sys; sys.path.append('lib'); "
BY_FILE = "import runpy; X = runpy.run_path('lib/model.py')['X']"


def trainable(body):
    return f"def train(config, seed):\n    {body}\n    yield {{'score': X}}\n"


@pytest.mark.parametrize(
    ("body", "spec"),
    [
        ("from lib.model import X", {}),
        (ON_PATH + "from model import X", {}),
        ("import importlib; X = importlib.import_module('lib.' + 'model').X", {}),
        (BY_FILE, {}),
        ("X = len(open('lib/model.py').read())", {}),
        ("import os; X = 1; os.wait() if os.fork() else (open('lib/model.py'), os._exit(0))", {}),
        ("X = 1", {"base": {"unread": "lib/model.py"}}),
        ("X = 1", {"base": {"unread": ["lib"]}}),
        ("X = 1", {"watch": ["lib"]}),
    ],
)
def test_an_edited_file_is_named(sweep, body, spec):
    before = sweep(trainable(body), HELPER, **spec)
    assert sweep() == before
    with pytest.raises(InputError, match=r"lib(/model\.py)? has changed"):
        sweep(files={"lib/model.py": "X = 22"})
    assert sweep(accept_changes=True) == sweep() == before


def test_what_trials_write_or_never_use_may_change(sweep, project):
    body = (
        "import os; X = 1; open('cache', 'a').write('x'); open('cache'); os.system('date > note')"
    )
    files = HELPER | {"note": "", ".cache/a": ""}
    sweep(trainable(f"{body}; open('note'); open('.cache/a')"), files, base={"to": "note"}, seeds=2)
    changed = dict.fromkeys([*files, "cache"], "changed")
    assert [t.state for t in sweep(files=changed, overrides=["seeds=3"])] == ["complete"] * 3


def test_a_project_can_move_and_its_trainable_be_renamed(sweep, project):
    before = sweep(trainable("from lib.model import X"), HELPER)
    project.folder = shutil.copytree(project.folder, project.folder.with_name("moved"))
    project.spec_file = project.folder / "toy.yaml"
    (project.folder / "train.py").rename(project.folder / "fit.py")
    assert sweep(overrides=["trainable=fit.py:train"]) == before
    with pytest.raises(InputError, match=r"model\.py has changed"):
        sweep(files={"lib/model.py": "X = 22"}, overrides=["trainable=fit.py:train"])


def test_code_that_never_gave_a_score_can_be_mended(sweep):
    assert sweep(trainable("pass"))[-1].state == "failed"
    assert sweep(trainable("X = 1"))[-1].state == "complete"


@pytest.mark.parametrize("edited", ["run.sh", "lib/model.py", "conf/a.yaml", "named", "setting"])
def test_a_command_is_watched_through_what_it_names_and_the_source_beside_it(sweep, edited):
    files = HELPER | dict.fromkeys(["conf/a.yaml", "named", "setting", "notes.txt"], "")
    files["run.sh"] = """date >> log.yaml; echo '{"val/score": 1}'"""
    before = sweep(files=files, command="sh run.sh --in=named {args}", base={"data": "setting"})
    assert sweep(files={"notes.txt": "new"}, overrides=["seeds=2"])[:1] == before
    with pytest.raises(InputError, match=f"{edited} has changed"):
        sweep(files={edited: "# new"})
