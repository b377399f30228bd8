"""Made-up results with a known truth, in the shapes that the orchestrator hands over."""

import hashlib
import itertools
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from orchestrator.reports.groups import split_groups
from orchestrator.reports.sections.findings import findings
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from trainables.data.metrics import SCORERS, share_of_overall

SPACE = {"frozen.lr": {"loguniform": [1e-4, 1e-1]}, "dropout": {"uniform": [0, 0.5]}}
TASKS = {"sst": ("accuracy", 5), "quora": ("accuracy", 2), "sts": ("pearson", 0)}


def generator(*keys):
    return np.random.default_rng(list(hashlib.sha256(repr(keys).encode()).digest()[:8]))


def make_examples(task, scorer, classes, rows):
    rng = generator(task, rows)
    labels = rng.integers(classes, size=rows) if classes else rng.uniform(0, 5, rows)
    texts = [[f"Text {row} of {task}, about as long as a short sentence." for row in range(rows)]]
    names = [f"class {index}" for index in range(classes)]
    return EvaluationSet(f"{task}-{rows}", scorer, labels.astype(float), texts, names)


def predict(examples, skill, arm, seed):
    """`skill` is the true accuracy or correlation."""
    labels, classes = examples.labels, len(examples.classes)
    parts = {(): 0.6, (arm,): 0.3, (arm, seed): 0.1}
    noise = sum(
        np.sqrt(share) * generator(examples.digest, *keys).normal(size=len(labels))
        for keys, share in parts.items()
    )
    if not classes:
        return 2.5 + skill * (labels - 2.5) + np.sqrt(1 - skill**2) * labels.std() * noise
    wrong = (
        labels + generator(examples.digest, "wrong").integers(1, classes, len(labels))
    ) % classes
    return np.where(noise < ndtri(skill), labels, wrong)


def replicate(number, metrics, **fields):
    """A complete replicate whose first metric is also its val objective."""
    usual = {"state": "complete", "objective": next(iter(metrics.values()), None), "seconds": 2.0}
    return TrialResult(
        f"replicate-{number}", "replicate", number, 100 + number, metrics=metrics, **usual | fields
    )


def scored_replicate(number, predictions):
    """A replicate that reports what its predictions score, as minBERT does."""
    scores, counted = {}, []
    for task, stored in predictions.items():
        scorer = stored.examples.scorer
        scores[task] = float(SCORERS[scorer].compute(stored.examples.labels, stored.values)[0])
        offset, weight = share_of_overall(scorer)
        counted.append(offset + weight * scores[task])
    overall = float(np.mean(counted))
    curve = [
        {
            "stage": "frozen",
            "progress": epoch / 8,
            "val/overall": overall * (1 - 0.3 * 0.5**epoch),
            "train/loss": 1.2 - overall + 1 / epoch,
        }
        for epoch in range(1, 9)
    ]
    metrics = {f"heldout/{name}": score for name, score in {**scores, "overall": overall}.items()}
    return replicate(number, metrics, objective=overall, curve=curve, predictions=predictions)


def search_trials(arm, skill, trials):
    """The learning rate matters, and is best at 3e-3. Dropout does not."""
    found = []
    for number in range(trials):
        rng = generator(arm, number)
        params = {"frozen.lr": 10 ** rng.uniform(-4, -1), "dropout": rng.uniform(0, 0.45)}
        loss = 0.04 * np.log10(params["frozen.lr"] / 3e-3) ** 2 + abs(rng.normal(0, 0.003))
        state = "pruned" if loss > 0.04 and number else "complete"
        score = float(skill - loss)
        found.append(
            TrialResult(f"{arm}-{number}", "search", number, 7, state, score, 1.0, "", params)
        )
    return found


def make_arm(name, skill, *, seeds=3, trials=0, rows=300, tasks=TASKS, facts=None, ablated=None):
    sets = {task: make_examples(task, *about, rows) for task, about in tasks.items()}
    replicates = [
        scored_replicate(
            number,
            {
                t: Predictions(e, predict(e, skill, name, number), facts or {})
                for t, e in sets.items()
            },
        )
        for number in range(seeds)
    ]
    search = search_trials(name, skill, trials)
    winner = max(search, key=lambda trial: trial.objective).params if trials else {}
    study = StudyResult(name, "", SPACE if trials else {}, trials, winner, search, replicates)
    study = replace(study, length=trials, appeal=trials)  # as if it had had its appeal
    return ArmResult(name, ablated or {}, {}, [study])


def plain_arm(name, scores, key="heldout/overall"):
    """An arm of a trainable that stores no predictions."""
    replicates = [replicate(number, {key: score}) for number, score in enumerate(scores)]
    return ArmResult(name, {}, {}, [StudyResult(name, "", {}, 0, {}, (), replicates)])


def with_study(arm, **changes):
    return replace(arm, studies=[replace(arm.studies[0], **changes)])


def sweep(*arms, **fields):
    seeds = max(len(study.replicates) for arm in arms for study in arm.studies)
    return Results("toy", arms, **{"baseline": arms[0].name, "seeds": max(seeds, 1)} | fields)


def grid_sweep(values, skill, **sizes):
    """`skill` maps an arm's values to its true score."""
    arms = []
    for combination in itertools.product(*values.values()):
        ablated = dict(zip(values, combination, strict=True))
        name = ", ".join(f"{key}={value}" for key, value in ablated.items())
        arms.append(make_arm(name, skill(*combination), ablated=ablated, **sizes))
    return sweep(*arms)


def said(results):
    return " ".join(findings(*split_groups(results)))


def grouped(groups, shared=False, **fields):
    """From each group's arms. With `shared`, arms keep their studies' ids."""
    arms = [
        replace(arm if shared else with_study(arm, id=f"{name} {arm.name}"), group=name)
        for name, own in groups.items()
        for arm in own
    ]
    return sweep(*arms, **fields)
