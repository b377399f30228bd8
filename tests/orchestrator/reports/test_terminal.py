import re

import pytest
from rich.console import Console

from orchestrator.reports.terminal import terminal_table
from tests.orchestrator.verdicts.sweeps import make_arm, plain_arm, sweep


def printed(results, width):
    console = Console(width=width, force_terminal=False)
    with console.capture() as capture:
        console.print(terminal_table(results))
    return capture.get()


@pytest.mark.parametrize("width", [50, 80])
def test_long_names_wrap_and_nothing_is_cut(width):
    arms = make_arm("Q" * 70, 0.5), make_arm("b", 0.8, facts={"shared_texts": 3})
    text = printed(sweep(*arms), width)
    assert "…" not in text
    assert text.count("Q") == 4 * 70


def test_at_80_columns_a_row_keeps_its_numbers_on_one_line():
    arms = make_arm("pooling=first_last, dropout=0.1", 0.4), make_arm("b", 0.9, seeds=5)
    row = r"^b +0\.\d+ \[0\.\d+, 0\.\d+\] +\+0\.\d+ \[\+0\.\d+, \+0\.\d+\] +better"
    assert len(re.findall(row, printed(sweep(*arms), 80), re.MULTILINE)) == 4


def test_names_are_not_markup_and_notices_come_first():
    arm = make_arm("[red]:smile:\x1b[2J", 0.5, facts={"untrained": True})
    text = printed(sweep(arm, notices=["On the [b]sample."]), 80)
    assert text.startswith("On the [b]sample.")
    assert "[red]:smile:" in text
    assert "\x1b" not in text
    assert "untrained: The part of the model" in text


def test_a_warning_that_holds_for_every_arm_is_said_once():
    arms = [make_arm(name, 0.6, facts={"shared_texts": 3}) for name in "abc"]
    assert printed(sweep(*arms), 200).count("shared-texts") == 1
    arms[0] = make_arm("a", 0.6)
    assert len(re.findall("unclear shared-texts", printed(sweep(*arms), 200))) == 2 * 4


def test_an_arm_that_was_not_compared_is_not_called_unclear():
    text = printed(sweep(make_arm("a", 0.6), make_arm("b", 0.9, rows=200)), 200)
    assert ("not compared other-rows" in text, "unclear" in text) == (True, False)
    assert "not tested" in printed(sweep(plain_arm("a", [0.5]), plain_arm("b", [0.6])), 200)
