"""`across`, from the spec to the table."""

import json

import pytest

import orchestrator
from orchestrator.cli.log import log
from orchestrator.cli.plan import plan
from orchestrator.cli.status import status
from orchestrator.export import export_sweep
from orchestrator.reports.stored import read_results
from orchestrator.reports.write import write_reports
from trainables.errors import InputError

TRAINABLE = """
import random

LEVELS = {"hard": 0.6, "easy": 0.9, "odd": 0.7, "flat": 0.5}
GAINS = {"hard": 0.02, "easy": 0.02, "odd": -0.03, "flat": 0}


def train(config, seed):
    score = LEVELS[config["dataset"]] + GAINS[config["dataset"]] * (config["method"] == "ours")
    score -= 0.1 * (config.get("x", 0) != (config["dataset"] == "easy")) * ("x" in config)
    score += random.Random(f"{seed}{sorted(config.items())[:1]}{config['method']}").gauss(0, 0.002)
    yield {"val/accuracy": score, "heldout/accuracy": score}
"""
METHODS = {"method": ["base", "ours"]}


@pytest.fixture
def write(project):
    (project.folder / "sets.py").write_text(TRAINABLE)

    def write(datasets=("hard", "easy"), **spec):
        usual = {"ablate": METHODS, "across": {"dataset": list(datasets)}, "seeds": 5}
        project.write(**usual | spec)
        text = project.spec_file.read_text()
        project.spec_file.write_text(text.replace("toys.py:hill", "sets.py:train"))

    return write


def of_ours(project):
    table = orchestrator.load(project.sweep_folder).ablation
    return table[table["arm"] == "ours"].set_index("group")


@pytest.mark.slow
def test_each_group_has_its_own_search_baseline_and_verdict(project, write):
    write(["hard", "easy", "odd", "flat"], search={"x": {"choice": [0, 1]}})
    project.drive()
    ours = of_ours(project)
    assert list(ours["delta"]) == pytest.approx([0.02, 0.02, -0.03, 0], abs=0.004)
    assert list(ours["verdict"]) == ["better", "better", "worse", "unclear"]
    tables = write_reports(read_results(project.sweep_folder), project.sweep_folder)
    assert list(tables.winners["value"]) == [0, 0, 1, 1, 0, 0, 0, 0]
    assert project.table("trials").groupby(["group", "arm"]).size().tolist() == [7] * 8
    page = (project.sweep_folder / "report.md").read_text()
    assert "baseline in 2 of 4 groups (“hard” and “easy”), worse in 1 (“odd”)" in page
    assert "| 2/1 |" in (project.sweep_folder / "table.md").read_text()


def test_data_sets_under_ablate_get_a_hint_and_move_to_across_for_free(project, write):
    write(ablate={"dataset": ["hard", "easy"], **METHODS}, across={})
    trials = project.drive()
    assert 'put "dataset" under across' in read_results(project.sweep_folder).notices[0]
    write()
    assert project.drive() == trials
    assert not read_results(project.sweep_folder).notices
    assert list(of_ours(project)["verdict"]) == ["better", "better"]


def test_a_new_group_trains_only_itself_and_a_changed_one_is_refused(project, write):
    write(["hard"], seeds=2)
    project.drive()
    write(["easy", "hard"], seeds=2)
    assert len(project.drive()) == 8
    with pytest.raises(InputError, match='the arm "easy: base"'):
        project.drive("base.depth=2")


def test_the_commands_name_the_group(project, write, capsys):
    write(seeds=2)
    plan(project.spec_file)
    assert "  easy: base (baseline): 0 search trials" in capsys.readouterr().out
    last = project.drive()[-1]
    status(project.sweep_folder)
    assert "hard: ours" in capsys.readouterr().out
    log(project.sweep_folder, last.id)
    assert "of easy: ours" in capsys.readouterr().out
    with pytest.raises(InputError, match='Give --group: "hard", "easy"'):
        export_sweep(project.sweep_folder, project.folder / "model")
    with pytest.raises(InputError, match='no group "eazy"'):
        export_sweep(project.sweep_folder, project.folder / "model", group="eazy")


@pytest.mark.slow
def test_each_group_settles_on_its_own_and_a_kill_changes_nothing(project, write):
    write(["easy", "flat", "odd"], settle={"margin": 0.004}, seeds=2)
    with pytest.raises(orchestrator.SweepError):
        project.drive(steps=30)
    trials = project.drive()
    ours = of_ours(project)
    assert list(ours["verdict"]) == ["better", "equivalent", "worse"]
    assert ours["rounds"]["flat"] > ours["rounds"]["odd"]
    assert len(trials) == 2 * ours["rounds"].sum()
    write_reports(read_results(project.sweep_folder), project.sweep_folder)
    assert "“flat: ours”" in (project.sweep_folder / "report.md").read_text()
    assert "≈: within ±0.004" in (project.sweep_folder / "table.md").read_text()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"across": METHODS}, '"method" is in across, so the arm "base" cannot also set it'),
        ({"arms": {"a": {"search": {"dataset": {"choice": ["odd"]}}}}}, "cannot also set it"),
        ({"search": {"dataset": {"choice": ["odd"]}}}, "both in across and searched"),
        ({"base": {"dataset": "odd"}}, '"dataset" has no effect on any arm'),
        ({"across": {"dataset": []}}, "one or more values"),
        ({"across": {"dataset": ["1", 1]}}, "a name of its own"),
        ({"across": {"a": [*range(30)], "b": [*range(30)]}}, "1,800 arms over all groups"),
        ({"table": {"factors": ["methd"]}}, 'no "methd". Did you mean "method"'),
        ({"table": {"factors": ["dataset"]}}, "varies with the group"),
        ({"table": {"digit": 1}}, 'Did you mean "digits"'),
    ],
)
def test_a_mistake_is_named_at_its_line(project, write, spec, message):
    write(**spec)
    with pytest.raises(InputError, match=rf"toy.yaml:\d+: .*{message}"):
        project.resolve()


def test_the_stored_spec_has_the_same_groups_and_table(project, write):
    write(seeds=1, table={"names": {"0.5": "half"}, "columns": ["easy"]})
    trials = project.drive("table.names.hard=Hard", "across.dataset=easy")
    stored = read_results(project.sweep_folder)
    project.spec_file = project.sweep_folder / "spec.yaml"
    assert project.drive() == trials
    assert read_results(project.sweep_folder).table == stored.table
    assert stored.table.names == {"0.5": "half", "hard": "Hard"}
    assert stored.across == {"easy": {"dataset": "easy"}}


@pytest.mark.slow
def test_export_never_chooses_between_tasks(project, tiny_bert):
    base = {"model": str(tiny_bert), "frozen": {"epochs": 1}, "max_train_rows": 16}
    tasks, folder = {"tasks": [["sst"], ["quora"]]}, project.folder / "runs" / "toy-sample"
    project.spec_file.write_text(json.dumps({"base": base, "ablate": tasks, "seeds": 1}))
    project.drive(sample=True)
    with pytest.raises(InputError, match="different rows or tasks"):
        export_sweep(folder, project.folder / "model")
    project.spec_file.write_text(json.dumps({"base": base, "across": tasks, "seeds": 1}))
    trials = project.drive(sample=True)
    assert export_sweep(folder, project.folder / "model", group="quora") == [trials[1]]


def test_quick_keeps_what_groups_differ_in(project, tiny_bert):
    across = {"max_train_rows": [5000, 9000], "finetune": [None, {"epochs": 7}]}
    base = {"model": str(tiny_bert), "tasks": ["sst"], "frozen": {"epochs": 30}}
    spec = {"base": base, "ablate": {"pooling": ["cls", "mean"]}, "across": across}
    project.spec_file.write_text(json.dumps(spec))
    sweep = project.resolve(sample=True, quick=True)
    arms = sweep.layout.arms[::2]
    found = [(arm.settings["max_train_rows"], arm.settings.get("finetune.epochs")) for arm in arms]
    assert found == [(5000, None), (5000, 7), (9000, None), (9000, 7)]
    assert arms[0].settings["frozen.epochs"] < 30
    project.spec_file.write_text(sweep.loaded.as_yaml())
    assert project.resolve(sample=True).identities == sweep.identities
