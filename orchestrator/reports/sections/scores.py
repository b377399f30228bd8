"""The main table."""

import math
from collections.abc import Mapping, Sequence

from orchestrator.reports.document import Block, PageCell, PageTable
from orchestrator.reports.legend import legend
from orchestrator.reports.naming import arm_header, under
from orchestrator.reports.summary import (
    ShownMetric,
    common_flags,
    noise_sentence,
    reference_score,
    verdict_mark,
)
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.cells import OVERALL
from orchestrator.verdicts.flags import FLAGS
from orchestrator.verdicts.folds import fold_of
from orchestrator.verdicts.results import Results
from orchestrator.wording import listed, number, quoted

METRICS_PER_TABLE = 4


def main_tables(results: Results, metrics: Sequence[ShownMetric]) -> list[Block]:
    starts = range(0, len(metrics), METRICS_PER_TABLE)
    return [
        main_table(
            results, metrics[s : s + METRICS_PER_TABLE], "" if s else main_note(results, metrics)
        )
        for s in starts
    ]


def main_table(results: Results, metrics: Sequence[ShownMetric], note: str) -> PageTable:
    """Return a table in which an arm's name links to its runs or, with groups, its scores do."""
    urls = {(arm.group, arm.name): arm.runs_url for arm in results.arms}
    header = arm_header(results)
    common, rows = common_flags(metrics), list[list[str | PageCell]]()
    for cells in zip(*(metric.rows for metric in metrics), strict=True):
        scores = [
            PageCell(
                score_text(m, row), row.best, urls.get((m.name, row.arm), "") if m.measure else ""
            )
            for m, row in zip(metrics, cells, strict=True)
        ]
        name = PageCell(
            under(header, cells[0].arm), url=urls.get((results.group, cells[0].arm), "")
        )
        rows.append([name, seed_count(cells), *scores, flag_text(cells, common)])
    others = {"trivial predictor": {metric.name: metric.trivial for metric in metrics}}
    footer = [
        [
            name,
            "",
            *(
                number(reference_score(scores, m), m.form) if known(scores, m) else ""
                for m in metrics
            ),
            "",
        ]
        for name, scores in {**others, **results.references}.items()
        if any(known(scores, metric) for metric in metrics)
    ]
    headers = [header, "Seeds", *(metric.title for metric in metrics), "Warnings"]
    end = None if any(row[-1] for row in rows) else -1
    kinds = ("nd" + "d" * len(metrics) + "t")[:end]
    return PageTable(headers[:end], kinds, [r[:end] for r in rows], note, [r[:end] for r in footer])


def known(scores: Mapping[str, float], metric: ShownMetric) -> bool:
    return math.isfinite(reference_score(scores, metric))


def seed_count(cells: Sequence[Score]) -> str:
    counts = sorted({cell.n_seeds for cell in cells} - {0}) or [0]
    return str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"


def score_text(metric: ShownMetric, row: Score) -> str:
    return metric.score(row) + verdict_mark(row)


def flag_text(cells: Sequence[Score], common: set[str]) -> str:
    """List an arm's own flags, each with its metrics unless it holds for all."""
    words = []
    for flag in (flag for flag in FLAGS if flag not in common):
        hit = [cell.metric for cell in cells if flag in cell.flags]
        tasks = [metric for metric in hit if metric != OVERALL] or hit
        if hit:
            words.append(flag if len(hit) == len(cells) else f"{flag} ({', '.join(tasks)})")
    return ", ".join(words)


def main_note(results: Results, metrics: Sequence[ShownMetric]) -> str:
    rows = [row for metric in metrics for row in metric.rows]
    heldout = not results.sources and not any("no-heldout" in row.flags for row in rows)
    sentences = [f"Mean {'held-out ' if heldout else ''}scores of the replicates."]
    if any(metric.scorer == OVERALL for metric in metrics):
        sentences.append("Overall is the mean over tasks.")
    sentences += [noise_sentence(metrics), *legend(results, metrics, quoted(results.baseline))]
    if folds := max(fold_of(study) for arm in results.arms for study in arm.studies):
        sentences.append(
            f"Cross-validated in {folds} folds, each tuned on its own. The intervals are widened, "
            "since folds share training rows."
        )
    if any(math.isfinite(metric.trivial) for metric in metrics):
        sentences.append("The trivial predictor always gives the commonest class, or one value.")
    if any(known(scores, metric) for scores in results.references.values() for metric in metrics):
        sentences.append(
            f"Given in the spec, not measured here: {listed(map(quoted, results.references))}."
        )
    return " ".join(filter(None, sentences))
