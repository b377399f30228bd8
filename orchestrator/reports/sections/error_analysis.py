"""The report's error analysis: for each task, the baseline beside its strongest rival."""

from collections.abc import Sequence

import numpy as np

from orchestrator.reports.document import Block, PageTable, Paragraph, Plots, section
from orchestrator.reports.groups import Group
from orchestrator.reports.mistakes import (
    MOST_ANNOTATED,
    Answers,
    analysed_tasks,
    fixed_rows,
    worst_rows,
)
from orchestrator.verdicts.cells import labels_of
from orchestrator.verdicts.predictions import Recall, class_name
from orchestrator.wording import counted, one_line, quoted, with_span
from trainables.data.metrics import SCORERS

EXAMPLES = 5
TEXT_LENGTH = 240
MOST_RECALLS = 20


def error_analysis(group: Group, plots: Plots) -> list[Block]:
    results, blocks = group.results, list[Block]()
    for task in analysed_tasks(group.conclusions):
        recalls = [recall for recall in group.recalls if recall.metric == task.name]
        found = [
            *plots.get((group.name, f"predictions of {task.name}"), []),
            *recall_table(recalls, task.shown, task.ranked[0]),
            *confusion_table(task.ranked[0]),
            *worst_table(task.ranked, results.quote_texts),
        ]
        if len(task.shown) == 2:
            found += change_tables(task.shown[0], task.shown[1], results.quote_texts)
        blocks += section(task.name, found, level=3)
    lead = "The arms shown are the baseline and the best other arm, chosen on val. "
    note = Paragraph(
        f"{lead if len(results.arms) > 1 else ''}An example's prediction is the commonest class "
        "over the seeds, with its count, or their mean value. Rows are numbered from 1, in the "
        "order in which they were scored."
    )
    return section("Error analysis", [note, *blocks] if blocks else [])


def recall_table(recalls: Sequence[Recall], shown: Sequence[Answers], best: Answers) -> list[Block]:
    by_arm = [[each for each in recalls if each.arm == answers.arm] for answers in shown]
    classes = list(zip(*by_arm, strict=True))
    if not classes:
        return []
    note = "Recall of each class."
    if len(classes) > MOST_RECALLS:
        note = (
            f"Recall of the {MOST_RECALLS} classes, of {len(classes):,}, that "
            f"{quoted(best.arm)} finds least often."
        )
        classes = sorted(classes, key=lambda arms: arms[shown.index(best)].recall)[:MOST_RECALLS]
    rows = [
        [
            arms[0].label,
            f"{arms[0].rows:,}",
            *(with_span(a.recall, a.low, a.high, ".2f") for a in arms),
        ]
        for arms in classes
    ]
    headers = ["Class", "Rows", *(answers.arm for answers in shown)]
    return [PageTable(headers, "nd" + "d" * len(shown), rows, note)]


def confusion_table(answers: Answers) -> list[Block]:
    """List the commonest confusions, where the matrix is too large to read."""
    if not answers.of_classes or len(np.unique(labels_of(answers.examples))) <= MOST_ANNOTATED:
        return []
    rows = [
        [
            *(class_name(answers.examples, entry) for entry in pair),
            f"{count / len(answers.values):.1f}",
        ]
        for pair, count in answers.confusions().most_common()
        if pair[0] != pair[1]
    ]
    note = f"The commonest confusions of {quoted(answers.arm)}."
    return (
        [PageTable(["True", "Predicted", "Rows per seed"], "nnd", rows[:10], note)] if rows else []
    )


def worst_table(ranked: Sequence[Answers], quote: bool) -> list[Block]:
    best = ranked[0]
    note = f"The worst errors of {quoted(best.arm)}"
    if best.of_classes:
        note += f", which gets {counted(int((best.errors == 1).sum()), 'row')} wrong at every seed."
    elif best.examples.scorer == "mean":
        note = f"The rows on which {quoted(best.arm)} scores worst."
    elif best.of_sets:
        note += ", by the number of labels that are missed or added."
    elif SCORERS[best.examples.scorer].mode == "max":
        note += ", with predictions and labels each standardised."
    else:
        note += "."
    return example_table(note, worst_rows(best, ranked), [best], quote)


def change_tables(baseline: Answers, rival: Answers, quote: bool) -> list[Block]:
    fixed, broken = fixed_rows(baseline, rival), fixed_rows(rival, baseline)
    name, arms = quoted(rival.arm), [baseline, rival]
    notes = [f"Where {name} {verb} most against the baseline." for verb in ("gains", "loses")]
    blocks: list[Block] = []
    if rival.of_classes:
        notes = [f"Rows that {name} {verb}, the clearest first." for verb in ("fixes", "breaks")]
        counts = f"fixes {counted(len(fixed), 'row')} and breaks {len(broken):,}"
        blocks.append(Paragraph(f"Against the baseline, by majority of seeds, {name} {counts}."))
    for note, rows in zip(notes, (fixed, broken), strict=True):
        blocks += example_table(note, rows, arms, quote)
    return blocks


def example_table(note: str, rows: np.ndarray, arms: Sequence[Answers], quote: bool) -> list[Block]:
    if not len(rows):
        return []
    examples = arms[0].examples
    texts = list(examples.texts) if quote else []
    truth = [] if examples.labels is None else ["True"]
    text_headers = ["Text"] if len(texts) == 1 else [f"Text {n + 1}" for n in range(len(texts))]
    headers = ["Row", *text_headers, *truth, *(answers.arm for answers in arms)]
    lines = [
        [
            str(row + 1),
            *(excerpt(column[row]) for column in texts),
            *(arms[0].label(row) for _ in truth),
            *(answers.answer(row) for answers in arms),
        ]
        for row in rows[:EXAMPLES]
    ]
    kinds = "d" + "t" * len(texts) + "n" * (len(truth) + len(arms))
    return [PageTable(headers, kinds, lines, note)]


def excerpt(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= TEXT_LENGTH else f"{text[: TEXT_LENGTH - 1]}…"
