"""Each trial runs in a copy of its own, whatever its script does and whatever the user does."""

import json
import os
import subprocess
import sys

import pytest

from orchestrator import InputError, SweepError
from orchestrator.execution import fork_server, landlock
from orchestrator.ledger.database import Ledger
from orchestrator.planning.snapshots import listing
from orchestrator.planning.snapshots.copy import Copy

pytestmark = pytest.mark.slow

SHELL_SCORE = """echo "{\\"val/score\\": $score}" """
# Trains on from its checkpoint, if it finds one.
WARM = """
import json, pathlib
last = pathlib.Path("{folder}last.json")
last.parent.mkdir(exist_ok=True)
score = (json.loads(last.read_text()) if last.exists() else 0) + 1
last.write_text(json.dumps(score))
print(json.dumps({{"val/score": score}}))
"""
# Does nothing if its checkpoint says that training is over.
FINISHED = """
import json, pathlib, sys
last = pathlib.Path("checkpoints/last.json")
last.parent.mkdir(exist_ok=True)
if not last.exists():
    last.write_text(sys.argv[1])
print(json.dumps({"val/score": json.loads(last.read_text())}))
"""
needs_landlock = pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")


def scores(trials):
    return [trial.objective if trial.state == "complete" else trial.error for trial in trials]


def function(body):
    return f"import os\ndef train(config, seed):\n    {body}\n    yield {{'score': score}}\n"


def written(project, trial):
    out = project.sweep_folder / "out" / str(trial)
    return {f.relative_to(out).as_posix(): f.read_text() for f in out.rglob("*") if f.is_file()}


@pytest.mark.parametrize("folder", ["", "checkpoints/"])
def test_no_trial_goes_on_from_the_one_before(sweep, project, folder):
    trials = sweep(files={"a.py": WARM.format(folder=folder)}, command="python a.py", seeds=3)
    assert scores(trials) == [1, 1, 1]
    assert written(project, 2) == {f"{folder}last.json": "1"}
    assert not (project.folder / f"{folder}last.json").exists()
    assert not list(project.sweep_folder.glob(".work/copies/*"))


@pytest.mark.parametrize("reuse", [True, False])
def test_a_copy_is_reset_between_trials(sweep, project, reuse):
    body = """score = int(open("x.py").read()) + len(os.listdir("lib")) + os.access("x.py", os.X_OK)
    open("x.py", "w").write("7"); os.rename("lib/a.py", "lib/b.py"); open("lib/c", "w")
    os.chmod("x.py", 0o555); os.chmod("lib", 0o555)"""
    files = {"x.py": "1", "lib/a.py": ""}
    assert scores(sweep(function(body), files, seeds=3, reuse=reuse)) == [2, 2, 2]
    assert written(project, 3) == {"x.py": "7", "lib/b.py": "", "lib/c": ""}


@pytest.mark.parametrize("ignored", ["", "checkpoints\nlast.json"])
@pytest.mark.parametrize(
    ("script", "old"),
    [
        (WARM.format(folder="checkpoints/"), "checkpoints/last.json"),
        (WARM.format(folder=""), "last.json"),
        (FINISHED, "checkpoints/last.json"),
    ],
    ids=["warm", "beside the code", "finished"],
)
def test_an_old_checkpoint_is_not_resumed_from(sweep, project, caplog, script, old, ignored):
    files = {"a.py": script, old: "50", ".gitignore": ignored}
    assert scores(sweep(files=files, command="python a.py 1", seeds=2)) == [1, 1]
    assert caplog.text.count(f"Trials start without {old}") == 1
    assert (project.folder / old).read_text() == "50"
    assert scores(sweep(files={old: "60"}, overrides=["seeds=3"])) == [1, 1, 1]


@pytest.mark.parametrize("ignored", ["", "data"])
def test_data_stays_where_a_trial_also_keeps_a_cache(sweep, project, ignored):
    script = f"""score=$(cat data/train.txt) || exit 1; grep -qs old data/cache && score=0
    echo tokens > data/cache || exit 1; {SHELL_SCORE}"""
    files = {"a.sh": script, "data/train.txt": "7", "data/cache": "old", ".gitignore": ignored}
    if ignored and not landlock.version():
        del files["data/cache"]
    assert scores(sweep(files=files, command="sh a.sh", seeds=2)) == [7, 7]
    assert written(project, 2) == {"data/cache": "tokens\n"}
    with pytest.raises(InputError, match=r"data/train\.txt has changed"):
        sweep(files={"data/train.txt": "8"})


def test_a_file_that_may_be_an_input_or_an_old_output_is_asked_about(sweep):
    body = """score = sum(int(open(f"models/{n}").read()) for n in os.listdir("models"))
    open("models/best", "w").write("0")"""
    with pytest.raises(SweepError, match=r"models/pretrained.*move it away.*watch"):
        sweep(function(body), {"models/pretrained": "5"}, reuse=True)
    assert scores(sweep(overrides=["watch=[models/pretrained]"])) == [5]


def test_old_logs_that_no_trial_reads_cost_no_second_start(sweep, project):
    body = """score = 1; open(config["journal"], "a").write('{"event": "start"}\\n')
    os.makedirs("logs/version_1"); open("logs/version_1/a.csv", "w"); open("results.json", "w")"""
    files = {"logs/version_0/a.csv": "old", "results.json": "old"}
    sweep(function(body), files, base={"journal": str(project.journal_file)}, reuse=True)
    assert len(project.journal("start")) == 1


def test_what_a_trial_wrote_survives_its_interruption(sweep, project):
    script = f"""echo x >> ../steps-of-mine; mkdir -p saved; pwd >> saved/places
    score=$(wc -l < saved/places); [ $score = 1 ] && kill -9 $$; {SHELL_SCORE}"""
    assert scores(sweep(files={"a.sh": script}, command="sh a.sh", seeds=2)) == [2, 2]
    assert written(project, 1)["_up/steps-of-mine"] == "x\nx\n"
    first, second = written(project, 1)["saved/places"].splitlines()
    assert first == second


def test_an_edit_in_mid_sweep_has_no_effect(sweep, project):
    (project.folder.parent / "live").write_text(str(project.folder / "model.py"))
    body = """os.system('echo "score = 9" > "$(cat ../live)"'); from model import score"""
    assert scores(sweep(function(body), {"model.py": "score = 1"}, seeds=2)) == [1, 1]
    assert (project.folder / "model.py").read_text() == "score = 9\n"


def test_paths_in_the_command_and_the_settings_lead_to_the_copy(sweep, project):
    script = f"""score=$(cat "${{1#*=}}"); echo 9 > "${{1#*=}}"; echo 1 > "$SAVE"; {SHELL_SCORE}"""
    project.monkeypatch.setenv("SAVE", str(project.folder / "saved"))
    command, base = (
        ["sh", str(project.folder / "a.sh"), "{args}"],
        {"x": str(project.folder / "x.py")},
    )
    assert scores(
        sweep(files={"a.sh": script, "x.py": "3"}, command=command, base=base, seeds=2)
    ) == [3, 3]
    assert (project.folder / "x.py").read_text() == "3"
    assert written(project, 2) == {"x.py": "9\n", "saved": "1\n"}


def test_data_beside_the_project_and_behind_a_link_is_found(sweep, project):
    for name in ("near", "far"):
        (project.folder.parent / name).mkdir()
        (project.folder.parent / name / "x").write_text("2")
    (project.folder / "data").symlink_to(project.folder.parent / "far")
    (project.folder / "circle").symlink_to(project.folder)
    body = "score = int(open('../near/x').read()) + int(open('circle/data/x').read())"
    assert scores(sweep(function(body), reuse=True)) == [4]
    (project.folder.parent / "far" / "x").write_text("3")
    with pytest.raises(InputError, match="data/x has changed"):
        sweep()


APPEND = f"score=$(cat data/x) || exit 1; echo 1 >> data/x || exit 1; {SHELL_SCORE}"
DATA = {"data/x": "2", ".gitignore": "data"}


@needs_landlock
def test_a_write_through_a_link_is_blocked(sweep, project):
    [trial] = sweep(files=DATA | {"a.sh": APPEND}, command="sh a.sh")
    assert trial.state == "failed"
    assert "may not write to data/x" in trial.error
    assert (project.folder / "data" / "x").read_text() == "2"


@needs_landlock
def test_an_old_database_of_the_scripts_is_left_as_it_is(sweep, project):
    body = """db = __import__("sqlite3").connect("log.db", isolation_level=None)
    db.execute("CREATE TABLE IF NOT EXISTS runs (a)"); db.execute("INSERT INTO runs VALUES (1)")
    [score] = db.execute("SELECT count(*) FROM runs").fetchone()"""
    exec(body.replace("\n    ", "\n"))
    before = (project.folder / "log.db").read_bytes()
    assert scores(sweep(function(body), {".gitignore": "*.db"}, seeds=2)) == [1, 1]
    assert (project.folder / "log.db").read_bytes() == before


def test_a_write_to_the_live_project_is_refused_with_advice(sweep, project):
    (project.folder.parent / "live").write_text(str(project.folder))
    [trial] = sweep(function("score = open(open('../live').read() + '/best', 'w')"), reuse=True)
    assert "may not write to best. To let them, list it under `share`" in trial.error
    assert not (project.folder / "best").exists()


def test_without_landlock_python_is_blocked_and_any_other_write_stops_the_sweep(sweep, project):
    project.monkeypatch.setattr(landlock, "version", lambda: 0)
    [trial] = sweep(function("score = open('data/x', 'r+').write('1')"), DATA)
    assert "Permission denied: 'data/x'" in trial.error
    project.sweep_folder.rename(project.folder.parent / "earlier")
    with pytest.raises(SweepError, match="data/x changed while the sweep ran"):
        sweep(files={"a.sh": APPEND}, command="sh a.sh")


def test_python_may_remove_its_own_files_but_not_the_users(sweep, project):
    project.monkeypatch.setattr(listing, "MAX_FOLDER_FILES", 0)
    body = """os.makedirs("own/a"); open("own/a/x", "w"); own = os.path.abspath("own")
    os.chdir("data"); __import__("shutil").rmtree(own)
    try: score = os.remove("x") or 0
    except PermissionError: score = 1"""
    assert scores(sweep(function(body), DATA, reuse=True)) == [1]


def test_a_trial_may_write_anywhere_outside_the_project(sweep, project):
    body = "score = 1; open(config['to'], 'a').write('x'); __import__('tempfile').mkstemp()"
    trials = sweep(function(body), DATA, base={"to": str(project.folder.parent / "new")}, seeds=2)
    assert scores(trials) == [1, 1]
    assert (project.folder.parent / "new").read_text() == "xx"


def test_trials_that_may_have_seen_changed_data_run_again(sweep, project):
    (project.folder.parent / "edit").write_text(str(project.folder / "data" / "x"))
    project.monkeypatch.setattr(landlock, "version", lambda: 0)
    script = f"""[ $1 = 2 ] && echo 9 > "$(cat ../edit)"; score=$(cat data/x); {SHELL_SCORE}"""
    with pytest.raises(SweepError, match="data/x changed"):
        sweep(files=DATA | {"a.sh": script}, command="sh a.sh {seed}", seeds=[1, 2])
    (project.folder.parent / "edit").write_text(os.devnull)
    assert scores(sweep(files=DATA)) == [2, 2]


def test_shared_paths_are_used_in_place(sweep, project):
    script = f"mkdir -p cache; echo >> cache/n; score=$(wc -l < cache/n); {SHELL_SCORE}"
    trials = sweep(files=DATA | {"a.sh": script}, command="sh a.sh", share=["cache"], seeds=2)
    assert scores(trials) == [1, 2]
    assert scores(sweep(overrides=["seeds=3"])) == [1, 2, 3]
    with pytest.raises(InputError, match="holds the code"):
        sweep(overrides=["share=[.]"])


def test_the_same_download_in_every_trial_is_pointed_out_once(sweep, caplog):
    body = "score = 1; os.mkdir('data'); open('data/images', 'w').write('x' * 2**21)"
    sweep(function(body), seeds=5, reuse=True)
    assert caplog.text.count("share: [data]") == 1


def test_a_script_finds_the_commit_of_its_snapshot(sweep, project):
    script = f"""git rev-parse HEAD > log; git branch --show-current >> log
    git status --porcelain -uno >> log; ls "$(git rev-parse --show-toplevel)/log" || exit 1
    score=1; {SHELL_SCORE}"""
    (project.folder / "a.sh").write_text(script)
    commit = project.commit()
    [trial] = sweep(command="sh a.sh")
    assert written(project, 1) == {"log": f"{commit}\nmain\n"}
    assert trial.environment["git commit"] == commit[:12]


@pytest.fixture
def bare_python(project):
    """A Python in the project, with no packages, and the folder for those."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    return next(project.folder.glob(".venv/lib/python*/site-packages"))


EDITABLE = {
    "src/mymodel.py": "score = 1",
    "scripts/a.py": "from mymodel import score; print('{\"val/score\": %s}' % score)",
}


def test_an_editable_install_leads_to_the_copy(sweep, project, bare_python):
    (bare_python / "__editable__.mymodel.pth").write_text(f"{project.folder}/src\n")
    sweep(files=EDITABLE, command=".venv/bin/python scripts/a.py")
    with pytest.raises(InputError, match=r"src/mymodel\.py has changed"):
        sweep(files={"src/mymodel.py": "score = 22"})
    assert scores(project.drive("seeds=2", stored_code=True)) == [1, 1]


@pytest.mark.parametrize("start", ["env PYTHONPATH=. .venv/bin/python scripts/a.py", "sh run.sh"])
def test_a_command_that_sets_its_own_import_path_runs_no_live_code(
    sweep, project, bare_python, start
):
    (bare_python / "__editable__.mymodel.pth").write_text(f"{project.folder}/src\n")
    files = EDITABLE | {"run.sh": "PYTHONPATH=. .venv/bin/python scripts/a.py"}
    assert scores(sweep(files=files, command=start)) == [1]
    (project.folder / "src" / "mymodel.py").write_text("score = 22")
    if start.startswith("env"):
        assert scores(project.drive("seeds=2", stored_code=True)) == [1, 1]
    else:
        with pytest.raises(SweepError, match=r"mymodel\.py is not as in the snapshot.*PYTHONPATH"):
            project.drive("seeds=2", stored_code=True)
        assert [trial.state for trial in project.trials()] == ["complete", "running"]


def test_absolute_paths_in_the_code_lead_to_the_copy(sweep, project):
    script = f"""cd "{project.folder}"; score=$(cat x.py); echo 9 > x.py; {SHELL_SCORE}"""
    trials = sweep(files={"a.sh": script, "x.py": "3"}, command="sh a.sh", seeds=2)
    assert (scores(trials), (project.folder / "x.py").read_text()) == ([3, 3], "3")


def test_a_script_of_the_live_project_is_not_started(sweep, project):
    (project.folder.parent / "live").write_text(str(project.folder / "a.py"))
    files = {"a.sh": 'python "$(cat ../live)"', "a.py": """print('{"val/score": 1}')"""}
    [trial] = sweep(files=files, command="sh a.sh")
    assert "not the snapshot's" in trial.error


def test_a_cache_can_be_written_into_a_folder_of_many_files(sweep, project):
    project.monkeypatch.setattr(listing, "MAX_FOLDER_FILES", 2)
    body = """score = len(list(__import__("pathlib").Path("data").rglob("*.jpg")))
    open("data/a/0.jpg"); open("data/index.cache", "w").write("x")"""
    files = {f"data/{folder}/{n}.jpg": "" for folder in "ab" for n in range(3)}
    assert scores(sweep(function(body), files, seeds=2, reuse=True)) == [6, 6]
    assert written(project, 2) == {"data/index.cache": "x"}
    assert not (project.folder / "data" / "index.cache").exists()


def test_a_trial_that_diverges_without_its_data_gets_it_back(sweep):
    body = """os.makedirs("data", exist_ok=True)
    score = float(open("data/x").read() if os.path.exists("data/x") else "nan")"""
    assert scores(sweep(function(body), {"data/x": "2"}, seeds=2, reuse=True)) == [2, 2]


def test_untracked_files_that_trials_only_read_are_named(sweep, project):
    files = {"last.json": "2", "data/a/x": "1", "unused.csv": ""}
    body = "score = int(open('last.json').read()) + int(open('data/a/x').read())"
    trials = sweep(function(body), files, seeds=2, reuse=True)
    assert trials[-1].environment["untracked inputs"] == "data and last.json"
    with Ledger(project.sweep_folder) as ledger:
        assert ledger.fact("old_outputs", {}).get("hidden", []) == []


def test_a_file_system_without_times_of_access_gives_the_same_results(sweep, project):
    project.monkeypatch.setattr(Copy, "tells_reads", False)
    files = {"a.py": FINISHED + "open('data/x'); open('data/cache', 'w')", "data/x": ""}
    files |= {"checkpoints/last.json": "50"}
    assert scores(sweep(files=files, command="python a.py 1", seeds=2)) == [1, 1]


def test_on_a_mac_a_trial_starts_in_a_new_python_and_leaves_no_process(sweep, project):
    project.monkeypatch.setattr(fork_server, "PLATFORM", "darwin")
    body = """import subprocess, sys, time
    score = "scipy" in sys.modules; import scipy
    orphan = subprocess.Popen(["sleep", "600"], start_new_session=True); time.sleep(0.7)
    open("pid", "w").write(str(orphan.pid))"""
    assert scores(sweep(function(body), seeds=2)) == [0, 0]
    assert not any(project.is_alive(int(written(project, trial)["pid"])) for trial in (1, 2))


def test_a_function_and_its_spawned_processes_import_from_the_copy(sweep, project):
    project.monkeypatch.syspath_prepend(project.folder / "src")
    project.monkeypatch.setenv("PYTHONPATH", str(project.folder / "src"), prepend=os.pathsep)
    body = """import mymodel, subprocess, sys
    child = [sys.executable, "-c", "import mymodel; print(mymodel.score)"]
    score = 10 * mymodel.score + int(subprocess.check_output(child))"""
    sweep(function(body), EDITABLE)
    (project.folder / "src" / "mymodel.py").write_text("score = 22")
    assert scores(project.drive("seeds=2", stored_code=True)) == [11, 11]


def test_the_packages_are_those_of_the_python_that_ran(sweep, project, bare_python):
    (bare_python / "numpy-0.1.dist-info").mkdir()
    (bare_python / "numpy-0.1.dist-info" / "METADATA").write_text("Name: numpy\nVersion: 0.1")
    files = {"a.py": "print('{\"val/score\": 1}')"}
    [trial] = sweep(files=files, command=".venv/bin/python a.py")
    manifest = json.loads((project.sweep_folder / "manifest.json").read_text())
    assert manifest["packages"] == {"python": sys.version.split()[0], "numpy": "0.1"}
    assert trial.environment.keys() == {"python", "numpy", "hardware", "snapshot"}


HOOKS = """
import os
X = {x}
def train(config, seed, trial):
    entry = trial.shared.entry("x", "one key", lambda folder: (folder / "x").write_text(str(X)))
    yield {{"score": config["checked"] + int((entry / "x").read_text())}}
def train_check(config, folder):
    assert os.getpid() != {driver}
    return config | {{"checked": 10 * X}}
"""


def test_hooks_run_apart_from_the_snapshot_and_snapshots_share_no_work(sweep, project):
    assert scores(sweep(HOOKS.format(x=1, driver=os.getpid()), reuse=True)) == [11]
    assert "train" not in sys.modules
    (project.folder / "train.py").unlink()
    assert scores(project.drive("seeds=2", stored_code=True)) == [11, 11]
    (project.folder / "train.py").write_text(HOOKS.format(x=2, driver=os.getpid()))
    assert scores(project.drive(name="other")) == [22]


def test_two_trials_at_once_each_read_back_their_own_fixed_path(project):
    (started := project.folder.parent / "started").mkdir()
    script = f"""echo $1 > best; touch ../started/$1
    until [ -e ../started/6 ] && [ -e ../started/9 ]; do sleep 0.1; done
    score=$(cat best); {SHELL_SCORE}"""
    (project.folder / "a.sh").write_text(script)
    spec = {"command": "sh a.sh {quality}", "ablate": {"quality": [6, 9]}, "seeds": 1}
    spec |= {"objective": {"metric": "score", "mode": "max"}, "resources": {"cpu": 0.5}}
    project.spec_file.write_text(json.dumps(spec))
    project.run("sweep", "toy.yaml")
    assert (scores(project.trials()), len(list(started.iterdir()))) == ([6, 9], 2)
    assert written(project, 2) == {"best": "9\n"}
