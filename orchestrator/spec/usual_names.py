"""What training scripts usually call their seed, their learning rate and their scores."""

import re

SEED_NAMES = ("seed", "random_seed", "random_state", "manual_seed", "rng_seed", "seed_everything")
SPLIT_WORDS = {
    "heldout": ("test", "testing", "heldout", "holdout", "predict"),
    "val": ("val", "valid", "validation", "eval", "evaluation", "dev"),
    "train": ("train", "training"),
}
_FILLERS = {"epoch", "set", "split", "final", "average", "avg", "mean", "the", "is"}


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].lstrip("+-").replace("-", "_").lower()


def is_seed(name: str) -> bool:
    return _last_part(name) in SEED_NAMES


def is_learning_rate(name: str) -> bool:
    return bool(
        re.fullmatch(r"((base|init|initial|max|peak)_)?(lr|learning_?rate)", _last_part(name))
    )


def split_and_metric(name: str) -> tuple[str, str]:
    """Return ("val", "acc") for `val_acc`, `Acc/valid` or `eval acc`. The split may be ""."""
    words = re.findall(r"[^\W_]+(?:@\d+)?", name.lower())
    split = next((split for split, own in SPLIT_WORDS.items() if set(own) & set(words)), "")
    left_out = _FILLERS.union(*SPLIT_WORDS.values())
    return split, "_".join(word for word in words if word not in left_out) or "score"
