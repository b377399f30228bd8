import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

from trainables.minbert.model.heads import PAIR_FEATURES, Head
from trainables.minbert.model.outputs import SIMILARITY_LOSSES, Target, classification_loss, nt_xent
from trainables.minbert.schedules import (
    SCHEDULES,
    TASK_SAMPLINGS,
    draw_steps,
    rate_factor,
    steps_per_epoch,
)
from trainables.minbert.training.optimizer import AdamW

RANDOM = np.random.default_rng(0)
U, V, W = RANDOM.normal(size=(3, 6, 5))
LABELS = np.array([0, 0.2, 0.45, 0.5, 0.8, 1])


def cosines(left, right):
    return np.array([[a @ b / math.hypot(*a) / math.hypot(*b) for b in right] for a in left])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("clip", [0.0, 1e-5])
@pytest.mark.parametrize("scales_loss", [False, True])
def test_adamw_equals_torchs_with_the_corrected_eps(fused, clip, scales_loss):
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator).requires_grad_() for shape in [(4, 9), (9,)]]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    optimizer = AdamW(ours, 0.1, clip, scales_loss, fused)
    groups = [
        {"params": theirs[:1], "weight_decay": 0.1},
        {"params": theirs[1:], "weight_decay": 0},
    ]
    reference = torch.optim.AdamW(groups, lr=0.01)
    for step in range(1, 21):
        # Gradients this small make the place of eps matter.
        slopes = [1e-5 * torch.randn(weight.shape, generator=generator) for weight in ours]
        optimizer.backward(sum((w * slope).sum() for w, slope in zip(ours, slopes, strict=True)))
        optimizer.step(0.01)
        norm = torch.cat([slope.flatten() for slope in slopes]).norm()
        for weight, slope, group in zip(theirs, slopes, reference.param_groups, strict=True):
            weight.grad = slope * min(1, clip / norm) if clip else slope
            group["eps"] = 1e-6 / math.sqrt(1 - 0.999**step)
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=2e-6, rtol=0)


def test_a_parameter_without_a_gradient_neither_decays_nor_ages():
    busy, resting = (torch.ones(2, 2, requires_grad=True) for _ in range(2))
    optimizer = AdamW([busy, resting], weight_decay=0.5)
    for weight in (busy, busy, resting):
        optimizer.backward(weight.sum())
        optimizer.step(0.1)
    assert resting[0, 0].item() == pytest.approx(1 - 0.1 * 0.5 - 0.1, abs=1e-4)


@pytest.mark.parametrize("fused", [True, False])
def test_an_overflow_skips_the_step_and_halves_the_loss_scale(fused):
    weight = torch.ones(2, 2, requires_grad=True)
    optimizer = AdamW([weight], 0.1, 1.0, scales_loss=True, fused=fused)
    scale = optimizer.loss_scale.item()
    optimizer.backward(weight.sum() * math.inf)
    optimizer.step(0.1)
    assert weight.eq(1).all()
    assert optimizer.loss_scale.item() == scale / 2


@pytest.mark.parametrize("warmup", [0, 7])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_equals_transformers(name, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = transformers.get_scheduler(
        "constant_with_warmup" if name == "constant" else name,
        *(optimizer, warmup, 40),
        scheduler_specific_kwargs={"timescale": warmup or 4} if name == "inverse_sqrt" else None,
    )
    expected = [theirs.lr_lambdas[0](step) for step in range(40)]
    assert [rate_factor(name, step, warmup, 40) for step in range(40)] == pytest.approx(expected)


@pytest.mark.parametrize("name", SIMILARITY_LOSSES)
def test_similarity_loss_equals_its_definition(name):
    cosine = np.diag(cosines(U, V)).copy()
    signs = torch.tensor([-1, -1, -1, 1, 1, 1])
    definitions = {
        "mse": np.mean((cosine + 2.5 - 5 * LABELS) ** 2),
        "cross_entropy": -np.mean(
            LABELS * np.log(expit(cosine)) + (1 - LABELS) * np.log(expit(-cosine))
        ),
        "cosine_mse": np.mean((cosine - LABELS) ** 2),
        "cosine_embedding": torch.nn.CosineEmbeddingLoss()(torch.tensor(U), torch.tensor(V), signs),
    }
    loss = SIMILARITY_LOSSES[name].loss(torch.tensor(cosine), torch.tensor(LABELS))
    assert loss.item() == pytest.approx(float(definitions[name]))


@pytest.mark.parametrize("name", ["mse", "cross_entropy", "cosine_mse"])
def test_the_output_that_minimises_a_loss_predicts_the_label(name):
    loss, outputs = SIMILARITY_LOSSES[name], torch.linspace(-3, 3, 601)
    best = min(outputs, key=lambda output: loss.loss(output, torch.tensor(0.8)))
    assert loss.predict(best).item() == pytest.approx(0.8, abs=0.005)


@pytest.mark.parametrize("candidates", [V, np.concatenate([V, W])], ids=["pairs", "triplets"])
def test_nt_xent_equals_its_definition(candidates):
    logits = cosines(U, candidates) / 0.05
    expected = np.mean(logsumexp(logits, axis=1) - np.diag(logits))
    assert nt_xent(torch.tensor(U), torch.tensor(candidates), 0.05).item() == pytest.approx(
        expected
    )


def test_class_weights_count_even_in_a_batch_of_one_class():
    logits, labels = torch.tensor(U[:, :2]), torch.ones(6, dtype=torch.int64)
    plain = np.mean(logsumexp(U[:, :2], axis=1) - U[:, 1])
    weights = torch.tensor([0.5, 3.0], dtype=torch.float64)
    assert classification_loss(logits, labels, None).item() == pytest.approx(plain)
    assert classification_loss(logits, labels, weights).item() == pytest.approx(3 * plain)


def test_a_pair_head_is_linear_in_the_listed_features():
    head = Head(
        Target("t", "classification", True, "accuracy", ("a", "b"), (0, 1)), 5, PAIR_FEATURES, 0
    )
    features = np.hstack([U, V, abs(U - V), U * V, np.diag(cosines(U, V))[:, None]])
    outputs = head(torch.tensor(np.stack([U, V], axis=1)).float(), "mse")
    torch.testing.assert_close(outputs, head.linear(torch.tensor(features).float()))


SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=4).map(
    lambda sizes: dict(enumerate(sizes))
)


@given(SIZES, st.integers(1, 9), st.integers(1, 3))
def test_a_proportional_epoch_holds_every_row_once(sizes, batch_size, accumulation):
    steps = draw_steps(sizes, "proportional", 1, batch_size, accumulation, 0)
    seen = [(task, row) for step in steps for task, rows in step for row in rows]
    assert sorted(seen) == [(task, row) for task, size in sizes.items() for row in range(size)]


@given(SIZES, st.sampled_from(list(TASK_SAMPLINGS)), st.integers(1, 9), st.integers(1, 3))
def test_every_sampling_takes_the_same_number_of_steps(sizes, sampling, batch_size, accumulation):
    steps = list(draw_steps(sizes, sampling, 2, batch_size, accumulation, 0))
    assert len(steps) == 2 * steps_per_epoch(list(sizes.values()), batch_size, accumulation)


def test_round_robin_is_even_and_annealing_moves_from_proportional_towards_even():
    def small_share(sampling, part):
        steps = list(draw_steps({"large": 9000, "small": 1000}, sampling, 1, 1, 1, 0))
        return Counter(task for ((task, _),) in steps[part])[1] / len(steps[part])

    assert small_share("round_robin", slice(None)) == 0.5
    assert small_share("annealed", slice(1000)) == pytest.approx(1 / (1 + 9**0.96), abs=0.04)
    assert small_share("annealed", slice(-1000, None)) == pytest.approx(1 / (1 + 9**0.24), abs=0.04)


def test_a_tasks_rows_come_in_the_same_order_whatever_trains_beside_it():
    alone = [rows for ((_, rows),) in draw_steps({"a": 20}, "proportional", 1, 4, 1, 0)]
    beside = draw_steps({"b": 30, "a": 20}, "round_robin", 1, 4, 1, 0)
    assert [rows for ((task, rows),) in beside if task == 1][:5] == alone
