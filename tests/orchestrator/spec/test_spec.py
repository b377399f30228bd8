import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.spec.arms import baseline_name, list_arms
from orchestrator.spec.config_spaces import list_spaces, scale_down
from orchestrator.spec.document import read_file, read_text
from orchestrator.spec.durations import format_duration, parse_duration
from orchestrator.spec.load import load_spec
from orchestrator.spec.schema import spec_schema
from orchestrator.spec.shipped import shipped_specs
from trainables.errors import InputError
from trainables.keys import flatten, merge, nest

BASE = "base:\n  tasks: [sst, sts]\n  frozen: {epochs: 2}\n"


@pytest.fixture
def studies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *overrides):
        Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        loaded = load_spec(Path("s.yaml"), overrides)
        arms = list_arms(loaded.spec, loaded.places)
        baseline_name(loaded.spec, arms, loaded.places)
        return {study.arm.name: study for study in list_spaces(loaded, arms)}

    return read


@pytest.mark.parametrize(
    ("rest", "place", "words"),
    [
        ("trails: 3", "s.yaml:4", 'Did you mean "trials"?'),
        ("objective: {mod: max}", "s.yaml:4", 'Did you mean "mode"?'),
        ("search:\n  frozen.lrr: {uniform: [0, 1]}", "s.yaml:5", 'Did you mean "frozen.lr"?'),
        ("seeds: 2\nseeds: 3", "s.yaml:5", 'duplicate key "seeds"'),
        ("  frozen.epochs: 3", "s.yaml:", '"frozen.epochs" is set twice'),
        ("search:\n  dropout: {uniform: [0.5, 0]}", "s.yaml:5", "reversed"),
        ("search:\n  dropout: {uniform: [0, 2]}", "s.yaml:5", "dropout"),
        ("search:\n  frozen.lr: {loguniform: [0, 1]}", "s.yaml:5", "above 0"),
        ("search:\n  frozen.lr: {log_uniform: [1, 2]}", "s.yaml:5", '"loguniform"?'),
        ("search:\n  frozen.batch_size: {uniform: [8, 64]}", "s.yaml:5", "batch_size"),
        ("search:\n  dropout: [0.1, 0.2]", "s.yaml:5", "{choice: [...]}"),
        ("ablate: {dropout: [0, 0.1]}\nsearch:\n  dropout: {uniform: [0, 1]}", "s.yaml:6", "both"),
        ("search:\n  frozen.epochs: {int: [1, 3]}", "s.yaml:5", "it is fixed"),
        ("search:\n  contrastive.temperature: {uniform: [0.1, 1]}", "s.yaml:5", "no effect"),
        ("  pooling: max\nablate: {pooling: [cls, mean]}", "s.yaml:4", "every arm overrides it"),
        ("ablate:\n  pooling: [mean, maen]", "s.yaml:5", '"mean"'),
        ("ablate:\n  pooling: [mean, mean]", "s.yaml:5", "a name of its own"),
        ("ablate:\n  pooling: []", "s.yaml:5", "lists no value"),
        ("ablate: {pooling: [cls, mean]}\nbaseline: men", "s.yaml:5", 'Did you mean "mean"?'),
        ("arms:\n  a: {}\n  b: {droput: 0}", "s.yaml:6", '"dropout"'),
        ("sampler: grid\nsearch:\n  dropout: {uniform: [0, 0.5]}", "s.yaml:6", "a grid needs"),
        ("objective: {metric: accuracy}", "s.yaml:4", "overall, sst, sts"),
        ("seeds: 0", "s.yaml:4", "from 1 to 100,000"),
        ("seeds: true", "s.yaml:4", "whole number"),
        ("ablate:\xa0\n  pooling: [cls]", "s.yaml:5", "no-break spaces"),
        ("name: ../up", "s.yaml:4", "cannot name"),
        ("trainable: missing.py:train", "s.yaml:4", "does not exist"),
        ("trial_time_limit: soon", "s.yaml:4", "length of time"),
        ("extends: s.yaml", "s.yaml:4", "circle"),
        ("ablate:\n\tpooling: [cls]", "s.yaml:5", "Indent with spaces"),
        ("x: " + "[" * 5000 + "]" * 5000, "s.yaml", "32 levels"),
        ("x: &a [*a]", "s.yaml", "32 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)),
            "s.yaml",
            "100,000 values",
        ),
        ("#" * 1_000_001, "s.yaml", "1,000,000 bytes"),
        (
            "ablate: {" + ", ".join(f"k{i}: [1, 2]" for i in range(40)) + "}",
            "s.yaml:4",
            "limit is 1,000",
        ),
        ("seeds: 100000\nablate: {pooling: [cls, mean]}", "s.yaml:4", "limit is 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_line(studies, rest, place, words):
    with pytest.raises(InputError) as raised:
        studies(BASE + rest)
    assert place in str(raised.value).split(" ")[0]
    assert words in str(raised.value)


def test_a_mistake_in_an_override_names_the_override(studies):
    with pytest.raises(InputError, match=r"^--set base.frozen.epoch=3: .*frozen.epochs"):
        studies(BASE, "base.frozen.epoch=3")
    with pytest.raises(InputError, match=r"^--set dropout=0: unknown key"):
        studies(BASE, "dropout=0")


def test_scalars_follow_yaml_1_2():
    document, _ = read_text("a: 1e-5\nb: off\nc: 2026-01-31\n3: x", "s")
    assert document == {"a": 1e-5, "b": "off", "c": "2026-01-31", "3": "x"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(studies, encoding):
    text = BASE + "ablate: {pooling: [cls, mean]}  # café\n"
    saved = studies(text.replace("\n", "\r\n").encode(encoding))
    assert saved["cls"].probes == studies(text)["cls"].probes


def test_designs_and_arm_names(studies):
    text = (
        BASE
        + "ablate: {pooling: [cls, mean], features: [[u, v], [absdiff]]}\n"
        + "arms: {extra: {dropout: 0}}\n"
    )
    assert len(studies(text)) == 5
    assert list(studies(text, "design=one_at_a_time")) == [
        "pooling=cls, features=u+v",
        "pooling=mean, features=u+v",
        "pooling=cls, features=absdiff",
        "extra",
    ]
    assert list(studies(text, "ablate.pooling=null", "arms=null")) == ["u+v", "absdiff"]


def test_a_key_is_searched_only_where_it_matters_and_is_not_fixed(studies):
    arms = studies(
        BASE
        + """search:
  contrastive: {temperature: {loguniform: [0.01, 1]}}
  frozen.lr: {loguniform: [1e-4, 1e-1]}
arms:
  without: {}
  with: {contrastive: {epochs: 1}}
  fixed: {frozen.lr: 0.01}
  own: {search: {frozen.lr: {choice: [1, 2]}}}
  removed: {frozen: null, finetune: {}}
"""
    )
    assert {name: list(study.ranges) for name, study in arms.items()} == {
        "without": ["frozen.lr"],
        "with": ["contrastive.temperature", "frozen.lr"],
        "fixed": [],
        "own": ["frozen.lr"],
        "removed": [],
    }
    assert "contrastive" not in arms["without"].config({"frozen.lr": 0.1})
    assert arms["own"].ranges["frozen.lr"].values == [1, 2]
    assert [study.budget for study in arms.values()] == [12, 12, 0, 2, 0]


def test_an_override_replaces_a_range_or_fixes_it(studies):
    text = BASE + "search: {dropout: {uniform: [0, 0.5]}}"
    assert (
        studies(text, "search.dropout={choice: [0.1]}")["base"].ranges["dropout"].kind == "choice"
    )
    fixed = studies(text, "base.dropout=0.25")["base"]
    assert (fixed.ranges, fixed.config({})["dropout"]) == ({}, 0.25)


def test_null_removes_what_it_names(studies):
    grid = "ablate: {contrastive: [{}, null], contrastive.temperature: [0.05, 1]}"
    staged = ["contrastive" in study.config({}) for study in studies(BASE + grid).values()]
    assert staged == [True, True, False, False]
    text = BASE + "search: {frozen.lr: {choice: [1, 2]}}\narms: {a: , b: {search: null}, c: }"
    assert [s.budget for s in studies(text, "arms.c=null").values()] == [2, 0]
    assert [s.budget for s in studies(text, "search.frozen=null").values()] == [0, 0, 0]


def test_the_baseline_may_be_the_arm_called_null(studies):
    loaded = studies(BASE + "ablate: {finetune: [{}, null]}\nbaseline: null")["null"].loaded
    assert (
        baseline_name(loaded.spec, list_arms(loaded.spec, loaded.places), loaded.places) == "null"
    )


def test_the_resolved_spec_omits_what_an_override_overruled(studies):
    arms = studies(BASE, "ablate.frozen.epochs=[1, 3]")
    assert list(studies(arms["1"].loaded.as_yaml())) == ["1", "3"]


def test_paths_stay_relative_to_the_spec_that_wrote_them(studies, tmp_path):
    (tmp_path / "parent").mkdir()
    (tmp_path / "parent" / "t.csv").write_text("text,label\na,b\n")
    task = "{name: t, kind: classification, train: t.csv, text: text, label: label}"
    (tmp_path / "parent" / "p.yaml").write_text(f"name: p\nbase: {{tasks: [{task}], frozen: {{}}}}")
    study = studies("extends: parent/p.yaml\nbase: {dropout: 0}")["base"]
    assert study.config({})["tasks"][0]["train"] == str(tmp_path / "parent" / "t.csv")
    assert study.loaded.spec.name == "s"


def test_quick_keeps_what_the_arms_differ_in(studies):
    arms = studies("base: {tasks: [sst], finetune: {}}\nablate: {finetune.epochs: [4, 8]}")
    quick = scale_down(arms["4"].loaded, list(arms.values()))
    assert [study.config({})["finetune"]["epochs"] for study in quick] == [4, 8]
    assert all(study.config({})["max_train_rows"] for study in quick)
    assert quick[0].loaded.spec.seeds == 3


@pytest.mark.parametrize("name", shipped_specs())
def test_shipped_specs_fit_the_schema_and_survive_being_resolved(studies, name):
    document, _ = read_file(shipped_specs()[name])
    jsonschema.validate(document, spec_schema())
    arms = studies(f"extends: {name}")
    again = studies(next(iter(arms.values())).loaded.as_yaml())
    assert {n: s.probes for n, s in again.items()} == {n: s.probes for n, s in arms.items()}


@pytest.mark.parametrize("name", shipped_specs())
def test_the_spec_that_quick_stores_gives_what_it_ran(studies, name):
    whole = list(studies(f"extends: {name}").values())
    quick = {space.arm.name: space for space in scale_down(whole[0].loaded, whole)}
    again = studies(next(iter(quick.values())).loaded.as_yaml())
    for arm, space in quick.items():
        assert again[arm].fixed(again[arm].probes[0]) == space.fixed(space.probes[0])
        assert (again[arm].budget, again[arm].loaded.spec.seeds) == (
            space.budget,
            space.loaded.spec.seeds,
        )


@pytest.mark.parametrize("document", [{"trails": 3}, {"base": {"pooling": "maen"}}])
def test_the_schema_catches_slips(document):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, spec_schema())


def test_help_and_spec_errors_import_nothing_heavy(tmp_path):
    (tmp_path / "s.yaml").write_text(BASE + "  poling: cls")
    for arguments, status in [(["--help"], 0), (["sweep", "s.yaml", "--sample"], 2)]:
        command = [sys.executable, "-X", "importtime", "-m", "orchestrator", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == status
        assert not imported & {"torch", "ray", "pandas", "mlflow", "optuna", "transformers"}
    assert not (tmp_path / "runs").exists()


def test_durations():
    assert [parse_duration(t) for t in (90, "90s", "1h30m", "0.5 m")] == [90, 90, 5400, 30]
    shown = [format_duration(seconds) for seconds in (89, 116, 149, 598, 5399, 5400)]
    assert shown == ["89 s", "1.9 min", "2.5 min", "10 min", "90 min", "1.5 h"]


WORDS = st.sampled_from(
    [
        "base",
        "ablate",
        "search",
        "arms",
        "seeds",
        "frozen",
        "frozen.lr",
        "lr",
        "dropout",
        "tasks",
        "pooling",
        "choice",
        "uniform",
        "int",
        "sst",
        "baseline",
        "objective",
        "extends",
        "",
        "a.b",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, VALUES, max_size=3), st.booleans())
def test_any_document_is_accepted_or_refused_with_a_message(document, as_override):
    valid = {"base": {"tasks": ["sst"], "frozen": {}}}
    overrides = [f"{key}={json.dumps(value)}" for key, value in document.items()]
    try:
        loaded = load_spec(valid, overrides) if as_override else load_spec(valid | document)
        assert list_spaces(loaded, list_arms(loaded.spec, loaded.places))
    except InputError as error:
        assert str(error).startswith(("spec", "--set"))


NESTED = st.recursive(
    st.integers(), lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=8
).filter(lambda value: isinstance(value, dict))


@given(NESTED, NESTED)
def test_dotted_and_nested_keys_mean_the_same(settings, overrides):
    assert nest(flatten(settings)) == settings
    assert merge(settings, flatten(overrides)) == merge(settings, overrides)
