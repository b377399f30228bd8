"""What a metric's name says: whether higher or lower is better, and which values it can take."""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from orchestrator.spec.model import Spec
from trainables.contract import Mode
from trainables.errors import InputError

WORDING = {"max": "higher is better", "min": "lower is better", "": ""}


class Family(NamedTuple):
    """Well-known metrics that have the same direction and range."""

    words: str
    mode: Mode
    ranges: tuple[tuple[float, float], ...] = ()  # from the narrowest
    is_certain: bool = True  # if not, the user is asked for the direction


FAMILIES = (
    Family(
        "accuracy acc f1 auc auroc precision recall bleu rouge ndcg mrr", "max", ((0, 1), (0, 100))
    ),
    Family("pearson spearman matthews mcc", "max", ((-1, 1),)),
    Family("r2 reward overall", "max"),
    Family(
        "err error errors mse mae rmse perplexity ppl wer cer ece brier seconds latency",
        "min",
        ((0, math.inf),),
    ),
    Family("loss nll time", "min"),
    Family(
        "fid kid lpips mape smape logloss bpc bpb entropy regret cost distance divergence kl",
        "min",
        is_certain=False,
    ),
)
_FAMILY_OF = {word: family for family in FAMILIES for word in family.words.split()}
_NEGATIONS = {"neg", "negative", "negated", "minus", "inv", "inverse"}
_QUALIFIERS = {"score", "rate", "macro", "micro", "weighted", "mean", "avg", "at", "top"}


def _words(metric: str) -> list[str]:
    """Return the words of a metric's name, without those that leave its direction as it is."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower()
    words = re.findall(r"(?<![a-z])[fr]\d(?!\d)|[a-z]+", spaced)
    return [word for word in words if word not in _QUALIFIERS and len(word) > 1]


def _modes(words: list[str]) -> set[Mode]:
    return {_FAMILY_OF[word].mode for word in words if word in _FAMILY_OF}


def has_word(metric: str, words: str) -> bool:
    """Return whether a metric's name holds one of these words, which are separated by |."""
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", metric.lower()))


def family_of(metric: str) -> Family | None:
    """Return the family of the well-known metric that this name ends in, if there is one."""
    words = _words(metric)
    return _FAMILY_OF.get(words[-1]) if words else None


def evident_mode(metric: str) -> Mode | Literal[""]:
    """Return the direction of a name that ends in a well-known metric, or "" if there is doubt.

    `top5_accuracy` has one. `accuracy_drop`, `error_detection_f1` and `fid_score` have none.
    """
    words, family = _words(metric), family_of(metric)
    in_doubt = len(_modes(words)) > 1 or not _NEGATIONS.isdisjoint(words)
    return family.mode if family and family.is_certain and not in_doubt else ""


def may_be_better_low(metric: str) -> bool:
    """Tell whether the name is reason to ask before assuming that higher is better."""
    words, family = _words(metric), family_of(metric)
    ends_high = family is not None and family.mode == "max"
    return "min" in _modes(words) and not ends_high and _NEGATIONS.isdisjoint(words)


def known_range(metric: str, scores: Iterable[float]) -> tuple[float, float]:
    """Return the range that a metric of this name has, provided that all the scores lie in it."""
    found = list(scores)
    for family in FAMILIES:
        if has_word(metric, family.words.replace(" ", "|")):
            for low, high in family.ranges:
                if all(low <= score <= high for score in found):
                    return low, high
    return -math.inf, math.inf


def with_objective_mode(spec: Spec, names_are_tasks: bool) -> Spec:
    """Return the spec with the objective's direction filled in.

    It comes from `objective.mode` or from `metrics`. Otherwise it is max, unless the metric's name
    suggests that lower may be better, which is an error.
    """
    objective, metric = spec.objective, spec.objective.metric
    for name in spec.metrics:
        if name.startswith(("val/", "heldout/")):
            message = f'a direction holds for every split. Write "{name.partition("/")[2]}".'
            raise InputError(message, f"metrics.{name}")
    declared = spec.metrics.get(metric)
    if "mode" in objective.model_fields_set:
        if declared not in (None, objective.mode):
            message = f'"{metric}" is {declared} here, but {objective.mode} as the objective'
            raise InputError(message, f"metrics.{metric}")
    elif declared:
        objective = objective.model_copy(update={"mode": declared})
    elif not names_are_tasks and may_be_better_low(metric):
        raise InputError(
            f'is a lower or a higher "{metric}" better? Add "mode: min" or "mode: max" to the '
            "objective.",
            "objective.metric",
        )
    return spec.model_copy(update={"objective": objective})
