from dataclasses import replace

import numpy as np

from orchestrator.reports.mistakes import answers_by_rank, fixed_rows, worst_rows
from orchestrator.verdicts.cells import read_columns
from orchestrator.verdicts.results import EvaluationSet, Predictions
from tests.orchestrator.verdicts.sweeps import plain_arm, scored_replicate, sweep, with_study


def ranked_answers(scorer, labels, **arms):
    """Each arm is its val score and its predictions at each seed."""
    examples = EvaluationSet("rows", scorer, np.array(labels, dtype=float))
    built = []
    for name, (val, seeds) in arms.items():
        trials = [
            scored_replicate(number, {"t": Predictions(examples, np.array(values, dtype=float))})
            for number, values in enumerate(seeds)
        ]
        built.append(
            with_study(plain_arm(name, []), replicates=[replace(t, objective=val) for t in trials])
        )
    results = sweep(*built)
    return answers_by_rank(results, read_columns(results)[0])


def test_the_arm_to_analyse_is_chosen_on_val():
    ranked = ranked_answers("accuracy", [0, 1], a=(0.1, [[0, 1]]), b=(0.9, [[1, 0]]))
    assert [answers.arm for answers in ranked] == ["b", "a"]


def test_a_row_is_fixed_or_broken_by_a_majority_of_seeds():
    after, before = ranked_answers(
        "accuracy",
        [1, 1, 1, 1],
        before=(0.1, [[0, 1, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0]]),
        after=(0.9, [[1, 0, 1, 1], [1, 0, 0, 1], [0, 0, 0, 1]]),
    )
    assert list(fixed_rows(before, after)) == [3, 0]
    assert list(fixed_rows(after, before)) == [1]
    assert list(worst_rows(after, [after, before])) == [1, 2, 0]
    assert after.answer(0) == "1 (2/3)"


def test_the_worst_similarity_does_not_depend_on_the_scale_of_the_predictions():
    (cosines,) = ranked_answers("pearson", [0, 1, 2, 3, 4, 5], a=(1, [[0, 0.9, 0.4, 0.6, 0.8, 1]]))
    assert worst_rows(cosines, [cosines])[0] == 1
