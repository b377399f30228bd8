from dataclasses import replace

from orchestrator.reports.write import write_reports
from tests.orchestrator.verdicts.sweeps import plain_arm, replicate, sweep, with_study


def sized(name, parameters, *memory):
    notes = [{"trained_parameters": parameters, "peak_memory_bytes": each} for each in memory]
    trials = [replicate(n, {"heldout/overall": n}, notes=own) for n, own in enumerate(notes)]
    return with_study(plain_arm(name, []), replicates=trials)


def test_costs_show_trained_parameters_and_peak_memory(tmp_path):
    tasks = sized("tasks", "1000", "5000000", "a lot")
    tasks = replace(tasks, studies=[replace(tasks.studies[0], id=p, part=p) for p in "xy"])
    arms = sized("full", "110000000", "2500000000", "3400000000"), tasks, plain_arm("old", [1, 2])
    cost = write_reports(sweep(*arms), tmp_path).cost
    page = (tmp_path / "report.md").read_text()
    assert "| full | 110,000,000 | 3.40 GB | 2" in page
    assert "| tasks | 2,000 | 5.0 MB | 4" in page
    assert "| old | n/a | n/a | 2" in page
    assert list(cost["peak_memory_bytes"][:2]) == [3.4e9, 5e6]
    assert "peak_memory" not in (tmp_path / "details.md").read_text()


def test_equal_sizes_are_a_detail(tmp_path):
    write_reports(sweep(sized("a", "7", "1"), sized("b", "7", "1")), tmp_path)
    pages = [(tmp_path / name).read_text() for name in ("report.md", "details.md")]
    assert ["Trained parameters" in page for page in pages] == [False, True]
