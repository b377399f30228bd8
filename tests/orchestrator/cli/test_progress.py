import logging

from orchestrator.cli import _Messages
from orchestrator.cli.progress import log_line
from orchestrator.ledger.database import Ledger
from orchestrator.search.study_state import study_states


def test_a_piped_line_fits_a_terminal(project):
    project.write("plain", ablate={"x": [0.1, 0.2, 0.3], "a_long_setting": [1, 2]}, seeds=1)
    trials = project.drive()
    with Ledger(project.sweep_folder) as ledger:
        studies = list(study_states(ledger.layout(), trials).values())
    line = log_line("Trials 6/6", "about 5 min left", studies)
    assert line.startswith("Trials 6/6, about 5 min left, best: x=0.1, a_long_setting=1 0.1")
    assert line.endswith("; ...")
    assert len(line) <= 80
    assert not log_line("Trials 6/6", "", studies[:2]).endswith("...")


def test_a_warning_is_printed_once(capsys):
    logger = logging.Logger("once")
    logger.addHandler(_Messages())
    for message in ("few rows", "other", "few rows"):
        logger.warning(message)
    assert capsys.readouterr().err == "few rows\nother\n"
