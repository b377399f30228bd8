"""Intervals for regression, multilabel tasks and folds, against a known truth.

`python -m tests.orchestrator.verdicts.task_simulation [metrics|folds]` prints the tables
of docs/data.md.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.verdicts.folds import on_one_scale
from orchestrator.verdicts.statistics import ALPHA, Measurement, difference, estimate, measure
from trainables.data import splits
from trainables.data.labellings import LABELLINGS
from trainables.data.metrics import SCORERS, score
from trainables.data.tasks import FOLD_VAL_SHARE
from trainables.data.thresholds import choose_thresholds

LABEL_SHARES = np.array([0.4, 0.2, 0.1, 0.1, 0.05, 0.05])
PENALTIES = (1, 10, 100, 1000)


def rates(scorer, arms, truths):
    """`arms` are measurements of [sweeps, seeds]: the baseline, its equal, and a different one."""
    low, high = estimate(arms[0]).interval(SCORERS[scorer].bounds)
    equal, other = (estimate(difference(arm, arms[0])) for arm in arms[1:])
    return {
        "covers score": np.mean((low <= truths[0]) & (truths[0] <= high)),
        "covers difference": np.mean(abs(other.mean - truths[1] + truths[0]) <= other.margin()),
        "false verdict": np.mean(equal.p_value() < ALPHA),
    }


def made_up_rows(scorer, noises, shape, rng, skewed):
    """Labels, and each arm's predictions of [sweeps, seeds, rows]. A row's noise is part common
    to all, part the arm's and part the run's."""
    sweeps, _, rows = shape
    classes = LABEL_SHARES.shape if SCORERS[scorer].of_sets else ()
    once, each_seed = (sweeps, 1, rows, *classes), (*shape, *classes)
    labels = (rng.random(once) < LABEL_SHARES) * 1.0 if classes else rng.normal(size=once)
    common = rng.normal(size=once)
    size = np.exp(0.3 * rng.normal(size=(sweeps, 1, rows, *(1 for _ in classes)))) if skewed else 1
    predictions = []
    for noise in noises:
        errors = 0.8 * common + 0.5 * rng.normal(size=once) + 0.33 * rng.normal(size=each_seed)
        said = labels + noise * size * errors
        predictions.append((said > 0.6) * 1.0 if classes else said)
    return labels, predictions


def simulate_metric(scorer, rows, sweeps, skewed=False, seeds=5):
    rng, noises = np.random.default_rng(0), (0.4, 0.4, 0.45)
    labels, said = made_up_rows(scorer, noises[1:], (1, 1, 400_000), rng, skewed)
    truths = [score(scorer, labels[0, 0], each[0, 0]) for each in said]
    batch, found = min(sweeps, 100), []
    for _ in range(sweeps // batch):
        labels, said = made_up_rows(scorer, noises, (batch, seeds, rows), rng, skewed)
        arms = [measure(scorer, labels, each, range(seeds), evaluation_set=0) for each in said]
        found.append(rates(scorer, arms, truths))
    return {name: np.mean([each[name] for each in found]) for name in found[0]}


@dataclass(frozen=True)
class Problem:
    """Rows have a latent vector, which gives their label. An arm sees it through its own noise."""

    scorer: str = "accuracy"
    learner: str = "ridge"  # its penalty is chosen on val; or "neighbour"
    rows: int = 300
    folds: int = 5
    features: int = 20
    signal: float = 1.5
    classes: int = 3

    def draw(self, rows, rng):
        latent = rng.normal(size=(rows, self.features))
        logits = self.signal * latent[:, : self.classes] + rng.normal(size=(rows, self.classes))
        forms = {"classes": logits.argmax(1), "sets": (logits > 1) * 1, "numbers": logits[:, 0]}
        views = [latent + noise * rng.normal(size=latent.shape) for noise in (0.5, 0.5, 0.8)]
        return forms[SCORERS[self.scorer].answers], views

    def fit(self, x, labels, train, val):
        """A function from features to predictions."""
        if self.learner == "neighbour":
            squares = (x[train] ** 2).sum(1)
            return lambda new: labels[train][(squares - 2 * new @ x[train].T).argmin(1)]
        scorer = SCORERS[self.scorer]
        targets = np.eye(self.classes)[labels[train]] if scorer.of_classes else labels[train]
        centre, mean = x[train].mean(0), targets.mean(0)
        inputs = x[train] - centre

        def model(penalty):
            gram = inputs.T @ inputs + penalty * np.eye(self.features)
            weights = np.linalg.solve(gram, inputs.T @ (targets - mean))
            cut = None
            if scorer.of_sets:
                on_val = (x[val] - centre) @ weights + mean
                cut = choose_thresholds(self.scorer[-8:], labels[val], on_val)

            def predict(new):
                outputs = (new - centre) @ weights + mean
                if scorer.of_sets:
                    return (outputs >= cut) * 1
                return outputs.argmax(1) if scorer.of_classes else outputs

            return predict

        sign = 1 if scorer.mode == "max" else -1
        return max(
            map(model, PENALTIES), key=lambda m: sign * score(self.scorer, labels[val], m(x[val]))
        )


def cross_validate(problem, rng):
    """The labels, each arm's prediction of every row, and its model of the last fold."""
    labels, views = problem.draw(problem.rows, rng)
    strata = LABELLINGS[SCORERS[problem.scorer].answers].strata(labels)
    clusters = rng.integers(2**63, size=problem.rows).astype(np.uint64)
    fold_of = splits.deal(strata, clusters, problem.folds)
    said = np.empty((len(views), *labels.shape))
    for fold in range(problem.folds):
        rest = np.flatnonzero(fold_of != fold)
        val = splits.cut(strata[rest], splits.reshuffled(clusters[rest], fold + 1), FOLD_VAL_SHARE)
        models = [problem.fit(x, labels, rest[~val], rest[val]) for x in views]
        for own, model, x in zip(said, models, views, strict=True):
            own[fold_of == fold] = model(x[fold_of == fold])
    for own in said:
        parts = [own[fold_of == fold] for fold in range(problem.folds)]
        own[np.argsort(fold_of, kind="stable")] = np.concatenate(
            on_one_scale(problem.scorer, parts)
        )
    return labels, said, models


def simulate_folds(problem, sweeps):
    """With the widened interval, and with the plain one. The truth is the learner's mean score on
    new rows, over all training sets. Seeds change nothing, so they add nothing to the interval."""
    rng, labels, said, fresh = np.random.default_rng(0), [], [], []
    for _ in range(sweeps):
        own, predictions, models = cross_validate(problem, rng)
        labels.append(own[None] * 1.0)
        said.append(predictions[:, None].repeat(2, 1))
        new, views = problem.draw(600, rng)
        fresh.append([score(problem.scorer, new, models[arm](views[arm])) for arm in (0, 2)])
    found = []
    for widened in (True, False):
        arms: list[Measurement] = [
            measure(
                problem.scorer,
                np.array(labels),
                arm,
                (0, 1),
                evaluation_set=0,
                cross_validated=widened,
            )
            for arm in np.array(said).swapaxes(0, 1)
        ]
        found.append(rates(problem.scorer, arms, np.mean(fresh, axis=0)))
    return found


PROBLEMS = {
    "ridge": Problem(),
    "ridge, labels are noise": Problem(signal=0, classes=2),
    "ridge, 100 rows": Problem(rows=100),
    "ridge, 2 folds": Problem(folds=2, signal=0.4),
    "ridge, 10 folds": Problem(folds=10, signal=0.4, rows=150),
    "nearest neighbour": Problem(learner="neighbour"),
    "ridge, 10 classes": Problem("macro_f1", classes=10),
} | {
    f"ridge for {SCORERS[scorer].title}": replace(Problem(), scorer=scorer)
    for scorer in ("pearson", "mae", "rmse", "multilabel_micro_f1")
}


def print_row(*names, found):
    cells = [" / ".join(f"{100 * each[key]:.1f}" for each in found) for key in found[0]]
    print(f"| {' | '.join([*names, *cells])} |", flush=True)


if __name__ == "__main__":
    for name in ("mae", "rmse", "multilabel_micro_f1", "multilabel_macro_f1"):
        for skew in (False, True) if "folds" not in sys.argv else ():
            sizes = [simulate_metric(name, rows, 2000, skew) for rows in (60, 300)]
            print_row(name, "uneven" if skew else "even", found=sizes)
    for name, case in PROBLEMS.items() if "metrics" not in sys.argv else ():
        print_row(name, found=simulate_folds(case, 1000))
