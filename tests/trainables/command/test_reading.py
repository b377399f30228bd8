"""Scores are read right from a program's output and logs, or the trial fails."""

import json
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.ledger.database import Ledger
from tests.projects import mlflow_server as mlflow_server
from trainables.chosen import UnclearScoreError, chosen_metrics
from trainables.command.reading import Reader, files_in
from trainables.errors import ProgramError

READ = {"val/score": r"val[ =](\S+)", "heldout/score": r"test[ =](\S+)"}
LOGGED = {"val/score": {"logged": "val"}, "heldout/score": {"logged": "test"}}


def updates_of(output, read=READ):
    reader = Reader(read, "score")
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)", output + "\n")
    given = [each for line in lines for each in reader.from_line(line)]
    return [each.update for each in given + reader.finish({}, str)]


def result(output, read=READ):
    try:
        chosen = chosen_metrics(updates_of(output, read), "score", "max")
    except (UnclearScoreError, ProgramError):
        return None
    return chosen["val/score"], chosen.get("heldout/score")


@pytest.mark.parametrize(
    ("lines", "heldout"),
    [
        ("v5 v8 v7 h3", 3),
        ("v5 v8 v7+h3", 3),
        ("v5 h1 v8 h2 v7 h3", 2),
        ("h1 v5 h2 v8 h3 v7", 2),
        ("v5 h1 v8 h2 v7", 2),  # after each improvement
        ("v1 v5 h1 v8 h2 v7 h9", 2),
        ("v5 v5 h1 h1 v8 v8 h2 h2 v7 v7 h3 h3", 2),  # logged twice
        ("h1 v5 h2 v8 h3 v7 v8", 2),  # the best val score again
        ("e1+h1 e1+v5 e2+h2 e2+v8 e3+h3 e3+v7 h2", 2),
        ("e1+v5 e2+v8 e3+v7 e1+h1 e2+h2 e3+h3", 2),
        ("e0+v5 e1+h1 e1+v8 e2+h2 e2+v7 e3+h3", 2),  # counted from 0 and from 1
        ("e0+v5 e1+v8 e2+v7 e1+h1 e2+h2 e3+h3", None),
        ("e1+v5 e2+v8 e3+v7 e0+h1 e1+h2 e2+h3", None),
        ("h1 v5 h2 v8 h3 v7 h2", None),
        ("v5+h1 v8 v7+h3", None),
        ("v5 v8 v7 h1 h2", None),
        ("v5 v8 v7 h1 v6 v4 v3 h2", None),
        ("e1+v5 e1+h1 e2+v8 e3+v7 e3+h3", None),
    ],
)
def test_the_heldout_score_is_that_of_the_best_val_or_the_trial_fails(lines, heldout):
    names = {"v": "val/score", "h": "heldout/score", "e": "epoch"}
    updates = [{names[k]: int(v) for k, v in line.split("+")} for line in lines.split()]
    if heldout is None:
        with pytest.raises(UnclearScoreError, match="val/score 8"):
            chosen_metrics(updates, "score", "max")
    else:
        chosen = chosen_metrics(updates, "score", "max")
        assert (chosen["val/score"], chosen["heldout/score"]) == (8, heldout)


HABITS = st.fixed_dictionaries(
    {
        "test": st.sampled_from(["after", "before", "same line", "on improvement", "never"]),
        "bar": st.sampled_from(["", "plain", "stale score", "new score", "running mean", "only"]),
        "newline": st.sampled_from(["\n", "\r\n", "\n\n"]),
        "number": st.sampled_from(["{}", "{},", "tensor({})", "\x1b[32m{}\x1b[0m", "{}."]),
        **dict.fromkeys(["epoch", "final test", "best val", "twice"], st.booleans()),
    }
)
SCORES = st.lists(st.sampled_from([0.5123, 0.6234, 0.7345, 0.7346, 0.8456]), min_size=1, max_size=6)


def printed(vals, habit):
    """One training history as a script might print it. Each model has a test score of its own."""
    best, text, shown = vals.index(max(vals)), [], None

    def say(words, epoch=None):
        start = f"epoch {epoch}: " if habit["epoch"] and epoch is not None else ""
        text.extend([start + words + habit["newline"]] * (1 + habit["twice"]))

    def draw(epoch, step, score, title="Epoch"):
        postfix = "" if score is None or habit["bar"] == "plain" else f", val={score:.{digits}g}"
        text.append(f"\r{title} {epoch}: {step}/3 [00:01<00:02{postfix}]")

    digits = 4 if habit["bar"] == "only" else 3
    for epoch, score in enumerate(vals):
        val, test = (
            f"{n} " + habit["number"].format(v) for n, v in (("val", score), ("test", score / 2))
        )
        for step in range(3) if habit["bar"] else ():
            draw(epoch, step, 0.99 - step / 10 if habit["bar"] == "running mean" else shown)
        if habit["test"] == "before":
            say(test, epoch)
        if habit["bar"] in ("new score", "only"):
            draw(epoch, 3, score)
        if habit["test"] == "same line":
            say(f"{val} {test}", epoch)
        elif habit["bar"] != "only":
            say(val, epoch)
        is_best = score > max(vals[:epoch], default=0)
        if habit["test"] == "after" or (habit["test"] == "on improvement" and is_best):
            say(test, epoch)
        shown = score
    if habit["best val"]:
        say(f"best val {vals[best]}")
    if habit["final test"] or habit["test"] == "never":
        say(f"best model: test {vals[best] / 2}")
    return "".join(text)


@settings(max_examples=300)
@given(SCORES, HABITS)
def test_a_history_gives_one_result_however_it_is_printed(vals, habit):
    found = result(printed(vals, habit))
    assert found in ((max(vals), max(vals) / 2), None)
    if habit["bar"] in ("", "plain") and (habit["epoch"] or habit["test"] != "before"):
        assert found


def test_a_score_that_a_bar_repeats_counts_once():
    bar = "".join(
        f"\rEpoch {epoch}: {step}/9 [val={score}]"
        for epoch, score in enumerate([0.45, 0.77, 0.78])
        for step in range(9)
    )
    assert [update["val/score"] for update in updates_of(bar)] == [0.45, 0.77, 0.78]


@pytest.mark.parametrize(
    ("output", "pattern", "value"),
    [
        ("val 0.7994".rjust(100_003, "."), r"val (\S+)", 0.7994),
        ("val 1.5e-05", r"val ([\d.]+)", 1.5e-05),
        ("val -0.25", r"val.*?([\d.]+)", -0.25),
        ("val 0.7994 done", r"val.*(\d+) done", 0.7994),
        ("val: 83.25% (333/400)", r"val: (\S+)", 83.25),
        ('\r1/3 [00:01<00:02]{"val/score": 0.8}', None, 0.8),
        ('INFO {"a": 1} {"val/score": 0.8} 2/3', None, 0.8),
    ],
)
def test_a_number_is_read_whole(output, pattern, value):
    assert result(output, {"val/score": pattern} if pattern else {}) == (value, None)


def test_an_invalid_point_is_seen_beside_patterns():
    assert updates_of('val 0.9\n{"invalid": "too large"}')[1] == {"invalid": "too large"}


def test_an_unclear_heldout_score_fails_the_trial_with_its_lines(sweep):
    script = "printf 'test .5\nval .5\ntest .8\nval .8\ntest .6\nval .6\nbest model: test .8'"
    [trial] = sweep(files={"run.sh": script}, command="sh run.sh", read=READ)
    assert (trial.state, trial.objective) == ("failed", None)
    assert trial.error.endswith("val .6\n    best model: test .8")


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("state.json", "log.1.loss", 0.5),
        ("state.json", "log.-1.loss", 0.25),
        ("metrics.csv", "val", 0.6),
    ],
)
def test_a_file_gives_an_element_of_a_list_or_a_column(tmp_path, file, key, value):
    (tmp_path / "state.json").write_text(json.dumps({"log": [{}, {"loss": 0.5}, {"loss": 0.25}]}))
    (tmp_path / "metrics.csv").write_text("epoch,val\n0,0.6\n1,0.4\n")
    given = Reader({"val/score": {"file": file, "key": key}}, "score").finish({}, tmp_path.joinpath)
    assert chosen_metrics([each.update for each in given], "score", "max")["val/score"] == value


def test_no_score_is_lost_when_a_log_is_rotated_and_its_oldest_file_deleted(tmp_path):
    reader, given, log = Reader(LOGGED, "score"), [], tmp_path / "log.jsonl"
    for epoch in range(6):
        if epoch in (2, 4):
            log.replace(tmp_path / "log.jsonl.1")
        for piece in (f'{{"epoch": {epoch}, "val": 0.{epoch}', f'5, "test": {epoch}}}\n'):
            with log.open("a") as file:
                file.write(piece)
            given += reader.from_growing_logs(files_in(tmp_path))
    given += reader.finish(files_in(tmp_path), str)
    assert [each.update["val/score"] for each in given] == [0.05, 0.15, 0.25, 0.35, 0.45, 0.55]


def test_a_logged_score_is_read_while_the_trial_runs_so_that_it_is_pruned(sweep):
    script = """
printf 'epoch,val\n0,0.%s\n1,0.%s\n' $1 $1 > "$2/log.csv"
[ $1 = 1 ] && sleep 600
echo 2,0.$1 >> "$2/log.csv"; echo "{\\"test\\": $1}" > "$2/test.json"
"""
    trials = sweep(
        files={"run.sh": script},
        command="sh run.sh {x} {out}",
        read=LOGGED,
        search={"x": {"choice": [8, 9, 1]}},
        sampler="grid",
        trial_time_limit=60,
    )
    assert [trial.state for trial in trials] == ["complete", "complete", "pruned", "complete"]
    assert trials[-1].metrics["heldout/score"] == 9


@pytest.mark.slow
@pytest.mark.parametrize(("first", "file"), [(0, "log"), (2, "log"), (0, "$$"), (2, "$$")])
def test_a_killed_trial_loses_no_logged_score_and_counts_none_twice(sweep, project, first, file):
    script = f"""
[ -e "$1/killed" ] && first={first}
for epoch in $(seq ${{first:-0}} 3); do
    [ $epoch = 2 ] && [ ! -e "$1/killed" ] && touch "$1/killed" && kill -9 $$
    echo "{{\\"epoch\\": $epoch, \\"val\\": -$epoch, \\"test\\": $epoch}}" >> "$1/{file}.jsonl"
done
"""
    [trial] = sweep(files={"run.sh": script}, command="sh run.sh {out}", read=LOGGED)
    with Ledger(project.sweep_folder) as ledger:
        assert [update["val/score"] for _, update in ledger.updates(trial.id)] == [0, -1, -2, -3]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("step,vall,test\n1,0.5,0.5", 'never logged "val", .* Did you mean "vall"'),
        ("step,val,test\n1,0.5,\n2,0.6,\n2,0.9,0.9", "given twice at the last step"),
    ],
)
def test_a_log_that_does_not_give_the_score_fails_the_trial(sweep, rows, words):
    script = f"echo '{rows}' > \"$1/m.csv\""
    [trial] = sweep(files={"run.sh": script}, command="sh run.sh {out}", read=LOGGED)
    assert re.search(words, trial.error)


@pytest.mark.full
@pytest.mark.parametrize("is_shared", [False, True])
def test_each_trial_reads_its_own_mlflow_run(sweep, mlflow_server, monkeypatch, is_shared):
    if is_shared:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.start().wait().url)
    script = """
import mlflow, sys
for step, score in enumerate([0.5, 0.8, 0.6]):
    mlflow.log_metric("val", score, step=step)
mlflow.log_metric("test", int(sys.argv[1]))
"""
    trials = sweep(files={"a.py": script}, command="python a.py {seed}", read=LOGGED, seeds=[1, 2])
    assert [(t.objective, t.metrics.get("heldout/score")) for t in trials] == [(0.8, 1), (0.8, 2)]


def test_the_projects_old_logs_are_no_part_of_a_trial(sweep, project):
    old = "epoch,val,test\n0,0.9,0.9\n"
    files = {"run.sh": "echo 0,0.5,0.4 >> log.csv", "log.csv": old, "other/log.csv": old}
    for name, text in files.items():
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(text)
    subprocess.run("git init -q && git add log.csv other", shell=True, check=True)
    [trial] = sweep(command="sh run.sh", read=LOGGED)
    assert (trial.objective, trial.metrics["heldout/score"]) == (0.5, 0.4)


@pytest.mark.full
@pytest.mark.parametrize(
    "start",
    [
        "import wandb; wandb.init(); log = lambda v, _: wandb.log({'val': v})",
        "from torch.utils.tensorboard import SummaryWriter; w = SummaryWriter()\n"
        "log = lambda v, step: w.add_scalar('val', v, step)",
    ],
    ids=["wandb", "tensorboard"],
)
def test_a_librarys_log_is_read_before_the_script_ends(sweep, start):
    script = f"{start}\nlog(0.5, 0); log(float('nan'), 1)\nimport time; time.sleep(600)"
    read = {"val/score": LOGGED["val/score"]}
    [trial] = sweep(files={"a.py": script}, command="python a.py", read=read, trial_time_limit=110)
    assert (trial.state, trial.steps) == ("diverged", 2)
