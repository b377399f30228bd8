"""Whether a metric is better when higher or when lower. The spec says; a name can only hint."""

import re
from typing import Literal

from orchestrator.spec.model import Spec
from trainables.contract import Mode
from trainables.errors import InputError

WORDING = {"max": "higher is better", "min": "lower is better", "": ""}

_METRICS: dict[Mode, str] = {
    "min": "loss err error errors mse mae rmse nll perplexity ppl wer cer ece brier seconds time "
    "latency",
    "max": "accuracy acc f1 auc auroc precision recall pearson spearman matthews mcc r2 bleu "
    "rouge ndcg mrr reward overall",
}
# These are reason enough to ask, but not to answer.
_OFTEN_LOW = "fid kid lpips mape smape logloss bpc bpb entropy regret cost distance divergence kl"
_NEGATIONS = {"neg", "negative", "negated", "minus", "inv", "inverse"}
_QUALIFIERS = {"score", "rate", "macro", "micro", "weighted", "mean", "avg", "at", "top"}


def _words(metric: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower()
    words = re.findall(r"(?<![a-z])[fr]\d(?!\d)|[a-z]+", spaced)
    return [word for word in words if word not in _QUALIFIERS and len(word) > 1]


def _hints(words: list[str]) -> set[Mode]:
    known: dict[Mode, str] = _METRICS | {"min": f"{_METRICS['min']} {_OFTEN_LOW}"}
    return {mode for mode, names in known.items() if not set(words).isdisjoint(names.split())}


def evident_mode(metric: str) -> Mode | Literal[""]:
    """Of a name that ends in a well-known metric and has no word against it: `top5_accuracy`, but
    not `accuracy_drop`, `error_detection_f1` or `fid_score`."""
    words = _words(metric)
    if not words or len(_hints(words)) > 1 or not _NEGATIONS.isdisjoint(words):
        return ""
    return next((mode for mode, names in _METRICS.items() if words[-1] in names.split()), "")


def may_be_better_low(metric: str) -> bool:
    words = _words(metric)
    ends_high = bool(words) and words[-1] in _METRICS["max"].split()
    return "min" in _hints(words) and not ends_high and _NEGATIONS.isdisjoint(words)


def with_objective_mode(spec: Spec, names_are_tasks: bool) -> Spec:
    """`objective.mode`, or else `metrics`, or else max unless the name speaks against that."""
    objective, metric = spec.objective, spec.objective.metric
    for name in (name for name in spec.metrics if name.startswith(("val/", "heldout/"))):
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
