import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data.declaration import TaskDeclaration, check_task, task_schema
from trainables.errors import InputError

FOLDER = Path("/specs")
OWN = {"name": "intent", "train": "train.csv", "text": "text", "label": "category"}
GOOD = [
    "sts",
    {"name": "sst", "metric": "macro_f1", "class_weight": "balanced"},
    OWN,
    {**OWN, "text": [6, 7], "label": 5, "kind": "similarity", "header": False, "decimal": ","},
    {**OWN, "test": "test.xlsx", "sheet": "Data", "delimiter": "tab", "classes": [0, 1]},
]


@pytest.mark.parametrize("value", GOOD)
def test_a_checked_task_is_json_that_checks_to_itself_and_fits_the_schema(value):
    checked = check_task(value, FOLDER)
    assert check_task(json.loads(json.dumps(checked)), Path("/elsewhere")) == checked
    jsonschema.validate(value, task_schema())
    jsonschema.validate(checked, task_schema())


def test_defaults_are_filled_in_and_paths_start_at_the_spec():
    assert check_task(OWN, FOLDER) == {
        **OWN,
        "train": "/specs/train.csv",
        "text": ["text"],
        "kind": "classification",
        "pair": False,
        "metric": "accuracy",
        "class_weight": None,
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("qoura", 'Did you mean "quora"'),
        (3, "a built-in name or a mapping"),
        ({"name": "sts", "kind": "classification"}, "its kind is similarity"),
        ({"name": "sts", "class_weight": "balanced"}, "no effect on a similarity task"),
        ({"name": "mine", "train": "a.csv"}, "also needs text, label"),
        ({**OWN, "lable": "x"}, 'unknown key "lable". Did you mean "label"'),
        ({**OWN, "name": "overall"}, "other than overall"),
        ({**OWN, "name": "../up"}, "must be a word"),
        ({**OWN, "metric": "pearson"}, 'metric cannot be "pearson"'),
        ({**OWN, "kind": "similarity"}, "compares two columns"),
        ({**OWN, "text": 0}, "counted from 1"),
        ({**OWN, "dev": "train.csv"}, "must be different files"),
        ({**OWN, "sheet": "Data"}, "sheet has no effect on csv files"),
        ({**OWN, "decimal": ","}, "no effect on a classification task"),
        ({**OWN, "encoding": "ansi-ish"}, "an encoding such as cp1252"),
        ({**OWN, "classes": ["a", "a"]}, "different labels"),
    ],
)
def test_a_mistake_is_named(value, message):
    with pytest.raises(InputError, match=message) as caught:
        check_task(value, FOLDER)
    assert caught.value.key == "tasks"


@pytest.mark.parametrize("value", ["qoura", {**OWN, "lable": "x"}, {"name": "mine"}])
def test_the_schema_refuses_mistakes_too(value):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(value, task_schema())


SCALARS = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=1), SCALARS)


@given(st.dictionaries(st.sampled_from(list(TaskDeclaration.model_fields)), VALUES, max_size=2))
def test_any_value_is_accepted_for_good_or_refused_with_a_message(changes):
    try:
        checked = check_task(OWN | changes, FOLDER)
    except InputError as error:
        assert error.key == "tasks"
    else:
        assert check_task(checked, FOLDER) == checked


def test_checking_a_task_imports_nothing_heavy():
    code = "import sys, trainables.data.declaration; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "pandas", "pyarrow", "torch"}.isdisjoint(modules)
