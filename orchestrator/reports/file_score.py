"""One model's score on a labelled file."""

import math

import numpy as np

from orchestrator.verdicts.predictions import model_score
from orchestrator.wording import counted, number_format, with_span
from trainables.data.metrics import SCORERS


def file_score(
    scorer: str, labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
) -> str:
    about = SCORERS[scorer]
    mean, low, high = model_score(scorer, labels, predictions, groups)
    form = number_format([mean if about.mode == "min" else 1.0], [(high - low) / 2])
    meaning = ", with a 95% interval for this one model" if math.isfinite(low) else ""
    rows = counted(len(labels), "labelled row")
    return f"{about.title}: {with_span(mean, low, high, form)} on {rows}{meaning}"
