"""Search spaces, seeds and directions as people write them."""

import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cli.plan import plan
from orchestrator.errors import SweepError
from orchestrator.reports.plots.searches import setting_plots
from orchestrator.reports.stored import read_results
from orchestrator.reports.tables import build_tables
from orchestrator.spec.directions import evident_mode
from orchestrator.spec.ranges import Range
from orchestrator.spec.schema import spec_schema
from orchestrator.verdicts.searches import end_of
from trainables.errors import InputError

MODEL = """
def train(config, seed):
    score = config.get("width", 100) / 200 + seed % 7 / 1000
    names = ("accuracy", "loss", "fid_score", "error_detection_f1")
    yield {f"{split}/{name}": score for split in ("val", "heldout") for name in names}

def asserting(config, seed):
    assert config["width"] % config["heads"] == 0, "width must be a multiple of heads"
    yield from train(config, seed)

def declaring(config, seed):
    if config["width"] % config["heads"]:
        yield {"invalid": "width must be a multiple of heads"}
    yield from asserting(config, seed)

checked = asserting

def checked_check(config, folder):
    if config["width"] % config["heads"]:
        raise ValueError("width must be a multiple of heads")
"""
HEADS = "search: {width: {int: [33, 127]}, heads: {choice: [4, 8]}}\n"


@pytest.fixture
def write(project):
    (project.folder / "model.py").write_text(MODEL)

    def write(rest, function="train", objective="{metric: accuracy}"):
        head = f"trainable: model.py:{function}\nobjective: {objective}\n"
        project.spec_file.write_text(head + rest + "\nseeds: 2" * ("seeds:" not in rest))

    return write


def searched(trials, key):
    return [trial.params[key] for trial in trials if trial.phase == "search" and trial.params]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("{int: [16, 96], step: 16}", [16, 32, 48, 64, 80, 96]),
        ("{uniform: [0.1, 0.7], step: 0.1}", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        ("{int: [1, 6], log: true}", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_a_small_range_is_visited_once_with_exact_values(project, write, sampler, written, values):
    write(f"search: {{width: {written}}}\nsampler: {sampler}")
    assert json.dumps(sorted(searched(project.drive(), "width"))) == json.dumps(values)


def test_log_integers_are_spread_over_the_doublings_and_shown_so(project, write, capsys):
    write("search: {width: {int: [1, 4096], log: true}}\nsampler: random\ntrials: 30")
    assert 10 < sorted(searched(project.drive(), "width"))[15] < 500
    assert end_of(150, {"int": [1, 4096], "log": True}) == ""
    assert end_of(150, {"int": [1, 4096]}) == "lower"
    assert setting_plots(read_results(project.sweep_folder))
    plan(project.spec_file, overrides=["metrics.fid_score=min"])
    shown = capsys.readouterr().out
    assert "int [1, 4096], log" in shown
    assert "val/accuracy, higher is better\n  fid_score: lower is better" in shown


@given(st.integers(-50, 50), st.integers(1, 40), st.integers(1, 30), st.sampled_from([10, 1000]))
def test_every_step_has_an_index_and_prints_shortly(low, step, count, scale):
    ends = [low / scale, (low + step * count) / scale]
    stepped = Range.parse("x", {"uniform": ends, "step": step / scale})
    assert (stepped.size, Range.read(stepped.written())) == (count + 1, stepped)
    for index in range(count + 1):
        assert stepped.value(index) == (low + step * index) / scale
        assert stepped.index(stepped.value(index)) == index


def test_an_option_that_changes_nothing_keeps_a_ranges_identity():
    assert Range.parse("x", {"int": [1, 9], "step": 1, "log": False}).written() == {"int": [1, 9]}
    assert Range.parse("x", {"uniform": [1, 9], "log": True}).written() == {"loguniform": [1, 9]}


def test_the_schema_takes_the_options():
    search = {"a": {"int": [2, 8], "step": 2}, "b": {"log": {"int": [1, 8], "log": True}}}
    jsonschema.validate({"search": search, "seeds": [13, 21]}, spec_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"search": {"a": {"int": [2, 8], "step": 0}}}, spec_schema())


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("search: {batch: {logint: [8, 512]}}", r"Write \{int: \[low, high\], log: true\}"),
        ("search: {batch: {int: [10, 100], step: 16}}", "End at 90 or 106"),
        ("search: {batch: {int: [8, 64], step: 8, log: true}}", "both log and step"),
        ("search: {batch: {int: [0, 64], log: true}}", "above 0"),
        ("search: {batch: {int: [8, 64], step: 0.5}}", "whole number"),
        ("search: {batch: {choice: [8], step: 2}}", "only for int, uniform"),
        ("search: {batch: {min: 8, max: 64}}", 'range of "batch" should be one of'),
        ("search: {l.2: {choice: [1]}}\nbase: {l: [4, 2]}", "l has 2 elements"),
        ("arms: {a: {class_weight: {0: 1, 1: 5}}}", "the key 0 would not reach"),
        ("base: {thresholds: {0.5: loose}}", "the key 0.5 would not reach"),
        ("ablate: {weights: [{1: 5}]}", "the key 1 would not reach"),
        ("seeds: [13, 13]", "listed twice"),
        ("seeds: [-1]", "list of seeds"),
        ("metrics: {val/loss: min}", 'Write "loss"'),
    ],
)
def test_a_mistake_is_refused_at_its_line(project, write, rest, words):
    write(rest)
    with pytest.raises(InputError, match=f"toy.yaml:3: .*{words}"):
        project.resolve()


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("ablate: {augment: [no, yes]}", 'no is read as the text "no"'),
        ("base: {clip: None}", "Write null"),
        ("base: {lr: {loguniform: [1e-5, 1e-3]}}", "move it under search"),
        ('base: {rates: {"bert.encoder": 1e-5}}', "nested keys"),
        ("search: {layers.0: {choice: [16]}}", "no list under base"),
        ('ablate: {augment: ["no", "yes"]}\narms: {1: {w: {"1": 5}}, off: {"a.b": 1}}', None),
    ],
)
def test_a_likely_surprise_is_warned_of_at_its_line(project, write, caplog, rest, words):
    write(rest)
    project.resolve()
    assert ["toy.yaml:3: " in m and words in m for m in caplog.messages] == [True] * bool(words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("method: random\nparameters: {rate: {min: 0.01, max: 0.2}}", "init --from"),
        ("defaults: [_self_, {model: small}]\nlr: 0.1", "Hydra.*overrides"),
    ],
)
def test_another_tools_file_gets_a_pointer(project, text, words):
    project.spec_file.write_text(text)
    with pytest.raises(InputError, match=words):
        project.resolve()


def test_one_element_of_a_list_is_searched_ablated_or_set(project, write):
    write(
        "base: {layers: [64, 32, {act: relu}]}\nsearch: {layers.0: {choice: [16, 128]}}\n"
        "ablate: {layers.2.act: [tanh, gelu]}\narms: {fixed: {layers.0: 4}}"
    )
    sweep = project.resolve("base.layers.1=8")
    tanh, _, fixed = (arm.studies[0] for arm in sweep.layout.arms)
    assert sweep.config(tanh.id, {"layers.0": 128}) == {"layers": [128, 8, {"act": "tanh"}]}
    assert tanh.settings == {"layers.1": 8, "layers.2.act": "tanh"}
    assert (fixed.space, sweep.config(fixed.id, {})) == ({}, {"layers": [4, 8, {"act": "relu"}]})


@pytest.mark.parametrize("function", ["checked", "declaring"])
def test_invalid_points_cost_no_budget_and_a_resume_draws_the_same(project, write, function):
    write(HEADS + "trials: 7", function)
    trials = project.drive(name="whole")
    assert [trial.state for trial in trials] == ["complete"] * 9
    [notice] = read_results(project.folder / "runs" / "whole").notices
    assert f"skipped {sum(len(t.rejected) for t in trials)} invalid points" in notice
    with pytest.raises(SweepError, match="killed"):
        project.drive(steps=9)
    assert [trial.params for trial in project.drive()] == [trial.params for trial in trials]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
@pytest.mark.parametrize("function", ["checked", "declaring"])
def test_a_space_with_few_valid_points_is_exhausted(project, write, function, sampler):
    write(f"base: {{heads: 4}}\nsearch: {{width: {{int: [3, 13]}}}}\nsampler: {sampler}", function)
    assert sorted(searched(project.drive(), "width")) == [4, 8, 12]
    tables = build_tables(read_results(project.sweep_folder))
    assert list(tables.trials["state"]) == ["complete"] * 5
    assert "unfinished" not in set(tables.warnings["flag"])


def test_a_space_with_no_valid_point_ends(project, write):
    write("base: {heads: 4}\nsearch: {width: {uniform: [1, 3]}}", "checked")
    with pytest.raises(InputError, match="multiple of heads"):
        project.resolve()
    write("base: {heads: 4}\nsearch: {width: {uniform: [1, 3]}}", "declaring")
    project.monkeypatch.setattr("orchestrator.search.invalid_points.MAX_INVALID", 3)
    with pytest.raises(SweepError, match="in a row were invalid: width must be"):
        project.drive()


def test_a_sweep_in_which_only_some_points_fail_is_not_hopeless(project, write):
    write(HEADS.replace("33, 127", "32, 128") + "trials: 20", "asserting")
    states = [trial.state for trial in project.drive()]
    assert (states[:4], states[20:]) == (["failed"] * 4, ["complete"] * 2)


def test_named_seeds_are_found_by_seed_whatever_the_list_becomes(project, write):
    def run(seeds):
        write(f"ablate: {{width: [100, 120]}}\nseeds: {seeds}")
        stored = project.drive()
        results = read_results(project.sweep_folder)
        [shown] = {tuple(t.seed for t in arm.studies[0].replicates) for arm in results.arms}
        return list(shown), len(stored) // 2, len(results.notices)

    assert run([13, 0]) == ([13, 0], 2, 0)
    assert run([42, 0, 13]) == ([42, 0, 13], 3, 0)
    assert run([42, 7]) == ([42, 7], 4, 1)
    counted, stored, _ = run(2)
    assert (stored, {13, 0, 42, 7} & set(counted)) == (6, set())
    for trial in project.trials():
        assert round(trial.objective * 1000) % 100 == trial.seed % 7


def test_a_loss_is_not_maximised_unless_the_spec_says_so(project, write):
    search = "search: {width: {choice: [20, 180]}}"
    for metric in ("loss", "fid_score"):
        write(search, objective=f"{{metric: {metric}}}")
        with pytest.raises(InputError, match=r"toy.yaml:2: .*mode: min"):
            project.resolve()
    assert project.drive("metrics.fid_score=min")[-1].params == {"width": 20}
    assert project.drive("objective.mode=max", name="b")[-1].params == {"width": 180}
    with pytest.raises(InputError, match="min here, but max as the objective"):
        project.resolve("objective.mode=max", "metrics.fid_score=min")


def test_a_metric_of_unclear_direction_has_no_verdict_until_it_is_declared(project, write):
    def verdicts(*overrides):
        project.drive(*overrides)
        table = build_tables(read_results(project.sweep_folder)).ablation
        return list(table[table["arm"] == "180"]["verdict"])

    write("ablate: {width: [20, 180]}\nseeds: 5")
    noisy = MODEL.replace("seed % 7 / 1000", 'seed % config["width"] / 10000')
    Path("model.py").write_text(noisy)
    assert verdicts() == ["better", "worse", "unclear", "unclear"]
    declared = "metrics={fid_score: min, error_detection_f1: max, loss: max}"
    assert verdicts(declared) == ["better", "better", "worse", "better"]


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("max", "accuracy top5_acc F1 f1_macro recall@10 rouge_l r2_score testAccuracy"),
        ("min", "loss test_loss error_rate brier_score rmse"),
        ("", "fid_score error_detection_f1 accuracy_drop neg_loss score toxicity"),
    ],
)
def test_only_a_plain_name_gives_a_direction(mode, names):
    assert {evident_mode(name) for name in names.split()} == {mode}
