"""One model's score on a labelled file."""

import numpy as np

from orchestrator.verdicts.statistics import estimate, measure
from orchestrator.wording import counted, number_format, with_span
from trainables.data.metrics import SCORERS


def file_score(
    scorer: str, labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
) -> str:
    """The interval is the table's, for seeds that change nothing, so only the rows vary."""
    twice, about = np.stack([predictions] * 2), SCORERS[scorer]
    measured = measure(scorer, labels, twice, (0, 1), evaluation_set=0, groups=groups)
    found = estimate(measured)
    low, high = found.interval(about.bounds) if measured.influences else (np.nan, np.nan)
    size = float(found.mean) if about.mode == "min" else 1.0
    form = number_format([size], [float(high - low) / 2])
    score = with_span(float(found.mean), float(low), float(high), form)
    meaning = ", with a 95% interval for this one model" if measured.influences else ""
    return f"{about.title}: {score} on {counted(len(labels), 'labelled row')}{meaning}"
