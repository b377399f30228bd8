"""The kinds of task. Whatever depends on a task's kind is looked up here.

Nothing heavy is imported, so that a spec is checked at once. An entry therefore names its parts,
and a test checks that each name has its code.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    labels: str  # a key of LABELLINGS: how they are read, split and written
    output: str  # a key of minBERT's OUTPUTS: the head's width, its loss and its predictions
    # Each with its key of SCORERS, which also decides the error analysis. The default is first.
    metrics: Mapping[str, str]
    keys: tuple[str, ...]  # the task's keys that other kinds may lack
    compares_vectors: bool = False  # it needs a pair, and `similarity_loss` applies to it


def _named(*scorers: str) -> dict[str, str]:
    return {name: name for name in scorers}


KINDS = {
    "classification": Kind(
        "classes",
        "softmax",
        _named("accuracy", "macro_f1", "matthews"),
        ("classes", "class_weight"),
    ),
    "multilabel": Kind(
        "sets",
        "sigmoids",
        {"micro_f1": "multilabel_micro_f1", "macro_f1": "multilabel_macro_f1"},
        ("classes", "separator"),
    ),
    "regression": Kind(
        "numbers", "number", _named("pearson", "spearman", "mae", "rmse"), ("decimal",)
    ),
    "similarity": Kind(
        "numbers", "similarity", _named("pearson", "spearman"), ("decimal",), compares_vectors=True
    ),
}
METRICS = tuple(dict.fromkeys(metric for kind in KINDS.values() for metric in kind.metrics))
ERRORS = ("mae", "rmse")  # the metrics that are better when lower
