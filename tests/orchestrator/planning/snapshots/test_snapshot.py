"""What a snapshot holds, and that its copy is the project."""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.planning.snapshots import listing, snapshot
from orchestrator.planning.snapshots.copy import Copy, scan
from orchestrator.planning.snapshots.project import Project
from orchestrator.planning.snapshots.snapshot import store, take, take_commit
from trainables.redirect import Redirect
from trainables.trainable import Trainable


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def taken(folder, script="toys.py"):
    file = folder / script
    return take(Project.of(Trainable("", "", (file.parent,), file.parent, (file,))))


def test_a_repository_is_stored_from_its_root_without_what_git_ignores(project):
    large = "x" * (listing.MAX_UNTRACKED_BYTES + 1)
    fill(project.folder, {"scripts/a.py": "", ".gitignore": ".env\n/data\n", "vocab": large})
    project.commit()
    fill(project.folder, {"new.py": "", ".env": "secret", "data/x": "", "weights": large})
    fill(project.folder, {"runs/a/ledger.db": "", "runs/mlflow.db": "", ".venv/pyvenv.cfg": ""})
    found = taken(project.folder, "scripts/a.py")
    assert found.files.keys() == {".gitignore", "scripts/a.py", "toys.py", "new.py", "vocab"}
    assert (found.data.keys(), found.shared) == ({".env", "data/x", "weights"}, [".venv"])
    assert (found.commit, found.is_dirty) == (project.git("rev-parse", "HEAD"), True)


@pytest.mark.parametrize("secret", [".env", "key.pem", "credentials.json", ".aws/config", "mine"])
def test_without_a_repository_secrets_are_not_stored(project, secret):
    fill(project.folder, {secret: "hunter2", ".gitignore": "mine"})
    store(found := taken(project.folder), project.sweep_folder)
    assert secret in found.data
    assert b"hunter2" not in found.archive(project.sweep_folder).read_bytes()


def test_a_script_in_an_ignored_folder_is_stored_with_its_modules(project):
    fill(project.folder, {".gitignore": "scratch", "scratch/a.py": "", "scratch/lib/b.py": ""})
    project.commit()
    assert {"scratch/a.py", "scratch/lib/b.py"} < taken(project.folder, "scratch/a.py").files.keys()


def test_a_script_in_a_home_folder_takes_none_of_the_rest(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    fill(project.folder, {".ssh/id": "", ".bash_history": "", "mail/1": "", "lib/a.py": ""})
    found = taken(project.folder)
    assert (found.files.keys(), found.data) == ({"toys.py", "lib/a.py"}, {})


def test_a_folder_of_many_files_is_one_link_and_its_change_is_noticed(project, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FOLDER_FILES", 3)
    fill(project.folder, {f"data/{n % 2}/{n}": "" for n in range(6)} | {"data/README.md": ""})
    before = taken(project.folder)
    assert (list(before.files), list(before.data)) == (["toys.py"], ["data"])
    fill(project.folder, {"data/1/3": "x"})
    assert taken(project.folder).data != before.data


def test_a_folder_of_many_files_that_also_holds_sweeps_is_not_one_link(project, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FOLDER_FILES", 3)
    fill(project.folder, {f"runs/old/{n}": "" for n in range(6)} | {"runs/a/ledger.db": ""})
    assert not {"runs", "runs/a"} & taken(project.folder).data.keys()


@pytest.mark.parametrize(
    ("limit", "words"), [("MAX_FILES", "many: 3 files"), ("MAX_BYTES", r"toys\.py: 0\.0 MB")]
)
def test_a_project_past_a_limit_is_told_what_is_largest(project, monkeypatch, limit, words):
    monkeypatch.setattr(snapshot, limit, 3)
    fill(project.folder, {f"many/{n}.py": "" for n in range(3)})
    with pytest.raises(InputError, match=f"(?s){words}.*git ignore"):
        taken(project.folder)


def test_a_commit_has_the_id_of_the_same_working_tree_and_leaves_the_checkout_alone(project):
    inner = project.folder.with_name("inner")
    fill(inner, {"b.py": "1"})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "b"]):
        project.git("-C", str(inner), *words)
    fill(project.folder, {"a.py": "1", ".vscode/a": "", ".gitignore": "data", "data/x": ""})
    (project.folder / "a.py").chmod(0o755)
    (project.folder / "link.py").symlink_to("a.py")
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "sub")
    first = project.commit()
    clean = taken(project.folder)
    assert "sub/b.py" in clean.files
    assert taken(project.folder, "sub/b.py").id == clean.id
    fill(project.folder, {"a.py": "2", "new.py": "", "sub/b.py": "2"})
    status, edited = project.git("status", "--porcelain"), taken(project.folder)
    head = take_commit(edited, "HEAD")
    assert (head.id, head.commit, head.data.keys()) == (clean.id, first, {"data/x"})
    assert edited.id != clean.id
    assert project.git("status", "--porcelain") == status
    with pytest.raises(InputError, match="no branch, tag or commit"):
        take_commit(edited, "--help")


def test_the_archive_opens_with_any_tool(project):
    store(found := taken(project.folder), project.sweep_folder)
    with zipfile.ZipFile(found.archive(project.sweep_folder)) as zipped:
        assert zipped.read("toys.py") == (project.folder / "toys.py").read_bytes()


NAMES = st.sampled_from(["a.py", "b", "b/c.py", "b/é d", "e/f/g", "e/f", "e", ".env"])
DAMAGE = st.tuples(st.sampled_from(["write", "remove", "folder", "link", "move"]), NAMES, NAMES)


def state(root):
    found = {name: Path(entry.path) for name, entry in scan(root)}
    return {name: (p.is_symlink(), p.is_dir() or p.read_text()) for name, p in found.items()}


@settings(max_examples=25)
@given(st.lists(DAMAGE, max_size=5))
def test_a_reset_undoes_whatever_a_trial_did(damage):
    with tempfile.TemporaryDirectory() as scratch:
        live = Path(scratch, "1", "2", "project")
        fill(live, {"a.py": "1", "b/c.py": "2", "e/f/g": "3", ".env": "4"})
        copy = Copy.temporary(taken(live, "a.py"), None)
        before = state(copy.root)
        for action, one, other in ((a, copy.root / b, copy.root / c) for a, b, c in damage):
            try:
                if action != "move" and (action != "write" or one.is_symlink()):
                    shutil.rmtree(one, ignore_errors=True)
                    one.unlink(missing_ok=True)
                if action == "write":
                    one.write_text("9")
                elif action == "folder":
                    one.mkdir()
                elif action == "link":
                    os.symlink(other, one)  # noqa: PTH211
                elif action == "move":
                    one.rename(other)
            except OSError:
                continue
        copy.reset()
        assert state(copy.root) == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a p/x.py", "/copy/x.py"),
        ("--in=/home/a p,/home/a p/b:/other", "--in=/copy,/copy/b:/other"),
        ('cd "/home/a p" && ls', 'cd "/copy" && ls'),
        ("/home/a p/.venv/bin/python", None),
        ("sqlite:////home/a p/a.db", "sqlite:////copy/a.db"),
        ("/home/a project", None),
        ("/mnt/home/a p", None),
        ("https://host/home/a p", None),
        ("$HOME/b/x ~/b", "/other-copy/x /other-copy"),
    ],
)
def test_only_the_projects_paths_are_redirected(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home")
    moves = {"/home/a p": "/copy", "/home/a p/.venv": "/home/a p/.venv", "/home/b": "/other-copy"}
    assert Redirect(moves).text(text) == (expected or text)
