"""`orchestrate compare` makes a sweep's tables from runs that were made elsewhere."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import orchestrator
from orchestrator.cli.compare import compare
from orchestrator.reports import write
from orchestrator.tracking.mirror import Tracker
from orchestrator.verdicts.statistics import Measurement, estimate_unpaired
from trainables.errors import InputError

PLAIN, OURS = [0.801, 0.812, 0.795, 0.82], [0.832, 0.84, 0.829, 0.848]
ROWS = [
    f"{arm},{s},{x}" for arm, xs in (("plain", PLAIN), ("ours", OURS)) for s, x in enumerate(xs)
]
CLEAN = "\n".join(["method,seed,test_acc", *ROWS]) + "\n"
COLUMNS = {"arm": ["method"], "metric": ["test_acc"]}
SCORES = ["group", "arm", "metric", "n_seeds", "mean", "low", "high", "delta", "delta_low"]


def test_matching_seeds_give_the_paired_t_test(run):
    _, ours = run(CLEAN, **COLUMNS).itertuples()
    expected = stats.ttest_rel(OURS, PLAIN)
    assert (ours.delta_low, ours.delta_high) == pytest.approx(expected.confidence_interval())
    assert ours.p_holm == pytest.approx(expected.pvalue, rel=1e-4)
    assert (ours.verdict, ours.noise, ours.flags) == ("better", "seeds", "")


@pytest.mark.parametrize("text", [CLEAN.replace("ours,", "ours,1"), CLEAN.replace("seed", "_n")])
def test_other_seeds_or_none_are_not_paired_and_it_is_said(run, text):
    _, ours = run(text, **COLUMNS).itertuples()
    welch = stats.ttest_ind(OURS, PLAIN, equal_var=False)
    assert ours.p_holm == pytest.approx(2 * stats.t.sf(welch.statistic, 3), rel=1e-4)
    assert (ours.verdict, ours.flags) == ("better", "unpaired")


def test_a_difference_is_that_of_the_means_when_the_baseline_has_more_seeds(run):
    plain, ours = run(CLEAN + "plain,4,0.9\nplain,5,0.91\n", **COLUMNS).itertuples()
    assert ours.delta == pytest.approx(ours.mean - plain.mean)
    assert (ours.verdict, ours.flags) == ("unclear", "unpaired")


def test_json_is_all_that_is_printed(run, capsys):
    run(CLEAN, **COLUMNS, as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert found["folder"].endswith("out")
    assert '"verdict": "better"' in json.dumps(found)


@pytest.mark.full
def test_ten_times_the_seeds_take_about_ten_times_as_long(run):
    def seconds(seeds):
        rows = (f"{arm},{s},0.8{s * len(arm) % 97}" for arm in ("a", "bb") for s in range(seeds))
        text, start = "\n".join(["method,seed,test_acc", *rows]), time.process_time()
        run(text, **COLUMNS)
        return time.process_time() - start

    assert seconds(20_000) < 20 * seconds(2_000)


@pytest.mark.parametrize(("sizes", "spread"), [((2, 2), 1), ((3, 10), 5), ((20, 20), 1)])
def test_the_unpaired_test_keeps_its_error_rate(sizes, spread):
    luck = np.random.default_rng(0)
    terms = [
        (weight, Measurement(tuple(range(size)), luck.normal(0, scale, (20_000, size))))
        for weight, size, scale in zip((1, -1), sizes, (spread, 1), strict=True)
    ]
    found = estimate_unpaired(terms)
    assert (np.abs(found.mean) > found.margin()).mean() < 0.055


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffResults of March\r\n\r\n" + CLEAN.replace("\n", "\r\n\r\n").replace(",", "\t"),
        CLEAN.replace("method,seed,test_acc", "params.Method, params.seed ,metrics.Test Acc"),
        CLEAN.replace(",1,", ",1.0,").replace("0.82\n", "8.2E-01\n"),
        "method,seed,test_acc\n"
        + "".join(
            f"{r[:-1].rpartition(',')[0]},{x:.1%}\n"
            for r, x in zip(ROWS, PLAIN + OURS, strict=True)
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_table(run, text):
    pd.testing.assert_frame_equal(run(text, **COLUMNS), run(CLEAN, **COLUMNS))


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (CLEAN.replace("ours,3", "Ours,3"), {}, r'csv:9: .*"Ours" looks like "ours"'),
        (CLEAN.replace("ours,3", "ours.,3"), {}, r'csv:9: .*"ours." looks like "ours"'),
        (CLEAN + "Total,12,6.577\n", {}, "csv:10: this looks like a row of totals"),
        (CLEAN.replace("plain,1", ",1"), {}, 'csv:3: this row has no "method"'),
        (CLEAN + "Average,,0.82\n", {}, 'csv:10: this row has no "seed"'),
        (CLEAN.replace("0.84\n", "84%\n"), {}, "has no % sign"),
        (CLEAN.replace("0.84\n", "0.84 ± 0.01\n"), {}, "csv:7: .*not a plain number"),
        (CLEAN, {"metric": ["test_ac:max"]}, 'Did you mean "test_acc"'),
        (CLEAN.replace("test_acc", "fid"), {"metric": ["fid"]}, "fid:max or"),
        (CLEAN, {"baseline": "plan"}, 'Did you mean "plain"'),
        (CLEAN, {"select": "test_acc"}, "nothing to choose"),
    ],
)
def test_an_ambiguous_file_gets_its_cause_named(run, text, flags, words):
    with pytest.raises(InputError, match=words):
        run(text, **COLUMNS | flags)


def test_a_repeated_run_counts_once_and_a_lost_one_denies_its_arm_a_win(run):
    _, ours = run(CLEAN + "ours,0,0.832\n", **COLUMNS).itertuples()
    assert (ours.n_seeds, ours.mean, ours.flags) == (
        4,
        pytest.approx(np.mean(OURS)),
        "duplicate-runs",
    )
    _, ours = run(CLEAN + "ours,4,NaN\n", **COLUMNS).itertuples()
    assert (ours.verdict, ours.flags) == ("unclear", "diverged")


def wandb_export():
    """Ours is best on val at alpha 2, and best on test at alpha 3."""
    lines = [
        '"Name","State","Runtime","data","method","alpha","seed","best_epoch","val_acc","test_acc"'
    ]
    for data, gain in (("easy", 0.0), ("hard", 0.05)):
        for method, alpha, val, test in [
            ("plain", 1, 0, 0),
            *(("ours", a, -abs(a - 2), gain + a / 100 - 0.02) for a in (1, 2, 3)),
        ]:
            for seed in range(4):
                n = len(lines)
                cells = [f"run-{n}", "finished", n, data, method, alpha, seed, n % 3]
                cells += [0.7 + val / 10, 0.7 + test + seed / 100 + n * 7 % 5 / 1000]
                lines.append(",".join(f'"{cell}"' for cell in cells))
    return "\n".join([*lines, '"late","running","1","easy","ours","2","9","","",""']) + "\n"


def test_settings_are_chosen_on_val_and_each_group_gets_its_own_verdict(run):
    flags = COLUMNS | {"across": ["data"]}
    with pytest.raises(InputError, match=r"differ in alpha \(.*\), .*--select"):
        run(wandb_export(), **flags)
    table = run(wandb_export(), **flags, select="val_acc:max")
    assert list(table["verdict"]) == ["baseline", "unclear", "baseline", "better"]
    assert list(table["flags"]) == ["", "unequal-tuning"] * 2
    assert table["delta"][3] == pytest.approx(0.05, abs=0.003)
    assert "1 run unfinished" in run.results.notices[0]
    table = run(wandb_export(), **flags, select="test_acc:max", where=["data=hard"])
    assert table["flags"][1] == "unequal-tuning chosen-on-score"
    assert "alpha=3" in run.results.notices[0]


@pytest.mark.slow
def test_a_sweeps_own_runs_give_its_table(project, run):
    search = {"lr": {"loguniform": [1e-4, 1]}}
    project.write(ablate={"kind": ["bold", "careful"]}, across={"epochs": [1, 2]}, search=search)
    project.drive("trials=2", "seeds=2", "appeal=false")
    project.drive("trials=3", "seeds=2", "appeal=false")
    own = orchestrator.load("runs/toy")
    assert own.trials["superseded"].any()
    Path("trials.csv").write_text(write.csv_text(own.trials))
    Tracker(project.sweep_folder, None).close()
    for source in ("trials.csv", "runs/toy", "mlflow:toy"):
        pd.testing.assert_frame_equal(run(source)[SCORES], own.ablation[SCORES], obj=source)


@pytest.mark.slow
def test_a_sweep_with_the_default_search_and_seeds_gives_its_table(project, run):
    project.write(ablate={"kind": ["bold", "careful"]}, search={"lr": {"loguniform": [1e-4, 1]}})
    project.drive("trials=12", "seeds=null")
    own = orchestrator.load("runs/toy")
    assert own.trials["phase"].eq("search").sum() > 24  # one arm had an appeal
    pd.testing.assert_frame_equal(run("runs/toy")[SCORES], own.ablation[SCORES])
    assert "unequal-tuning" not in " ".join(run.tables.ablation["flags"])


def test_sweeps_keep_their_predictions_and_a_csv_claims_none(project, run):
    Path("values").write_text(str([0.2, 0.9, 0.4, 0.7] * 10))
    for name, scale in (("march", 1), ("april", 0.5)):
        project.write("hooked", base={"data": "values", "scale": scale})
        project.drive(name=name)
    table = run("runs/march", "runs/april")
    assert list(table["arm"]) == ["march / base", "april / base"]
    assert list(table["noise"]) == ["seeds+examples"] * 2
    Path("trials.csv").write_text(write.csv_text(orchestrator.load("runs/march").trials))
    assert list(run("trials.csv")["noise"]) == ["seeds"]
    with pytest.raises(InputError, match="would replace"):
        compare(["trials.csv"], Path())


@pytest.mark.slow
def test_the_command_writes_the_reports_without_torch_ray_or_mlflow(project):
    Path("runs.csv").write_text(wandb_export())
    code = (
        "import sys; sys.modules.update(torch=None, ray=None, mlflow=None)\n"
        "from orchestrator.cli import main; main()"
    )
    words = "compare runs.csv --to out --arm method --across data --metric test_acc:max"
    words += " --select val_acc:max --set table.percent=true"
    plain_terminal = os.environ | {"PYTHONIOENCODING": "ascii"}
    subprocess.run([sys.executable, "-c", code, *words.split()], check=True, env=plain_terminal)
    caption = Path("out/table.md").read_text()
    assert "seed noise only" in caption
    assert "Held-out" not in caption
    assert Path("out/table.tex").exists()
