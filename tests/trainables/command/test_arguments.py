"""Settings can be written in the forms that scripts take."""

import json

import pytest

from trainables.command.arguments import arguments, doubts, split
from trainables.errors import InputError

SETTINGS = {"w": [64, 32], "on": False, "no": None, "opt": {"lr": -1e-05}}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("{args:spaced}", "--w|64|32|--on|false|--opt.lr=-1e-05"),
        ("{args:python}", "--w=[64, 32]|--on=False|--no=None|--opt.lr=-1e-05"),
        ("{args:python,nested,spaced}", "--w|[64, 32]|--on|False|--no|None|--opt|{'lr': -1e-05}"),
        ("-w {w:spaced} {flags:no} {args}", "-w|64|32|--no-on|--opt.lr=-1e-05"),
        ("{w.1}x{w.0} {on:python} {overrides:force}", "32x64|False|++no=null|++opt.lr=-1e-05"),
        ("{config:text}", json.dumps(SETTINGS)),
        ("a={b:c} {{w:spaced}}", "a={b:c}|{w:spaced}"),
    ],
)
def test_each_form(command, expected):
    words = arguments(split(f"run {command}"), SETTINGS, {"config": ""})
    assert words[1:] == expected.split("|")


def test_a_setting_can_be_the_seed_and_a_group_comes_before_its_keys():
    settings = {"opt": {"lr": 1, "_group_": "sgd"}, "trainer": {"seed": "{seed}"}}
    words = arguments(["{overrides}"], settings, {"seed": 7})
    assert words == ["opt=sgd", "opt.lr=1", "trainer.seed=7"]
    assert arguments(["{opt}", "{args}"], settings, {"seed": 7})[:2] == ["sgd", "--opt.lr=1"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("{args} {flags}", "names no program"),
        ("run --w={w:spaced}", "stand alone"),
        ("run {args:force}", 'no form "force"'),
    ],
)
def test_a_mistake_is_named(command, words):
    with pytest.raises(InputError, match=words):
        split(command)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('p.add_argument("--augment", help="(on)", type=bool)', "type=bool"),
        ('p.add_argument("--w", nargs="+")', "{args:spaced}"),
        ('p.add_argument("--augmentation"); p.parse_known_args()', 'mean "--augmentation"'),
        ('p.add_argument("--augment"); p.add_argument("--x", type=bool).parse_known_args()', ""),
    ],
)
def test_a_setting_that_will_not_act_is_pointed_out(source, words):
    found = list(
        doubts(
            [["python", "a.py", "--augment=false", "--w=[1]"]], {"a.py": "w = 1", "b.py": source}
        )
    )
    assert [words in each and "b.py" in each for each in found] == ([True] if words else [])


def test_a_config_group_is_ablated_while_a_key_in_it_is_searched(sweep):
    script = 'case "$*" in "opt=sgd opt.lr=2") x=2;; opt=*" "opt.lr=*) x=1;; esac; echo got $x'
    trials = sweep(
        files={"run.sh": script},
        command="sh run.sh {overrides}",
        read={"val/score": r"got (\S+)"},
        ablate={"opt": ["adam", "sgd"]},
        search={"opt.lr": {"choice": [1, 2]}},
    )
    assert sorted(trial.objective for trial in trials) == [1, 1, 1, 1, 2, 2]
