import gc

import numpy as np
import pytest
import torch

from trainables.keys import merge
from trainables.minbert.config.settings import LORA_TARGETS, POOLINGS, SIMILARITY_LOSSES
from trainables.minbert.diagnosis import checks
from trainables.minbert.diagnosis.random_inputs import RandomInputs
from trainables.minbert.model import graphs
from trainables.minbert.model.batch import FixedBatch
from trainables.minbert.training.loop import Loop

STEPS = {"epochs": 1, "batch_size": 4, "lr": 1e-3}
PAIR, BOTH = [RandomInputs.PAIR], [RandomInputs.SINGLE, RandomInputs.PAIR]
CONTRASTIVE = STEPS | {"projection_dropout": 0}
LABELLED = {"positives": "labelled", "batch_size": 2}
LORA = STEPS | {"lora": {"dropout": 0.1}}
CASES = {
    **{name: {"pooling": name, "finetune": STEPS} for name in POOLINGS},
    **{
        f"{name}, frozen layer": {"pooling": name, "finetune": STEPS | {"frozen_layers": 1}}
        for name in POOLINGS
    },
    **{f"{name}, contrastive": {"pooling": name, "contrastive": CONTRASTIVE} for name in POOLINGS},
    **{x: {"tasks": PAIR, "similarity_loss": x, "finetune": STEPS} for x in SIMILARITY_LOSSES},
    "lora": {"finetune": STEPS | {"lora": {"targets": list(LORA_TARGETS)}}},
    "lora, cls, frozen layer": {
        "pooling": "cls",
        "finetune": STEPS | {"lora": {}, "frozen_layers": 1},
    },
    "labelled": {"tasks": PAIR, "contrastive": CONTRASTIVE | LABELLED},
    "joint": {"tasks": PAIR, "pair_input": "joint", "finetune": STEPS},
    "all cut to one length": {"max_length": 8, "finetune": STEPS},
    "accumulation": {"tasks": BOTH, "finetune": STEPS | {"accumulation": 3}},
    "two passes": {"finetune": STEPS | {"contrastive_weight": 0.5}},
    "two passes, accumulated": {"finetune": STEPS | {"contrastive_weight": 0.5, "accumulation": 2}},
}
SHORT = {"max_train_rows": 18, "finetune": STEPS | {"epochs": 2}}


def weights_after(model, steps=None):
    loop = Loop(model, model.settings.stages[0], 0)
    for draws in list(loop.draws())[:steps]:
        loop.take_step(draws)
    return [parameter.detach().clone() for parameter in loop.optimizer.parameters]


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_fixed_shapes_give_the_plain_loss_and_gradients(inputs, case):
    results = []
    for is_fixed in (True, False):
        model = inputs.model(CASES[case] | checks.NO_DROPOUT | {"graphs": False})
        model.fixed_shapes = is_fixed
        model.heads.query.data.copy_(torch.linspace(-0.3, 0.3, model.hidden))
        results.append(checks.loss_and_gradients(model))
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_replayed_steps_equal_ordinary_ones_with_dropout(inputs, case, monkeypatch):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    on, off = (inputs.model(CASES[case] | {"graphs": flag}) for flag in (True, False))
    assert_equal(weights_after(on, 4), weights_after(off, 4))
    assert not on.graphs.failure
    assert on.graphs.replays > len(on.graphs.captures) > 0


@pytest.mark.parametrize("case", [*POOLINGS, "lora"])
def test_a_capture_keeps_alive_every_tensor_that_its_graphs_use(inputs, case, monkeypatch):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    gc.freeze()  # so that the collection below looks only at what this test has made
    model = inputs.model(CASES[case])
    weights_after(model, 1)
    (capture,) = model.graphs.captures.values()
    del model
    graphs.worker_graphs.cache_clear()
    gc.collect()
    gc.unfreeze()
    capture.forward()
    capture.backward()
    assert all(tensor.isfinite().all() for tensor in [*capture.outputs, *capture.grads])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_replays_are_exact_in_half_precision(inputs, device, precision):
    if device == "cuda" and precision == "bf16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this GPU has no bf16")
    on, off = (inputs.model(SHORT | {"precision": precision, "graphs": x}) for x in (True, False))
    assert_equal(weights_after(on), weights_after(off))
    assert on.graphs.replays > 0


def test_later_trials_reuse_the_graphs_and_leave_earlier_models_alone(inputs):
    faster = merge(SHORT, {"finetune.lr": 1e-2})
    first, second = inputs.model(SHORT), inputs.model(faster)
    trained = weights_after(first)
    known = dict(first.graphs.captures)
    expected = weights_after(inputs.model(faster | {"graphs": False}))
    assert_equal(weights_after(second), expected)
    assert known and known.items() <= second.graphs.captures.items()
    assert_equal([*first.heads.parameters(), *first.encoder().parameters()], trained)
    other = SHORT | {"encoder_dropout": 0.3}
    assert_equal(*(weights_after(inputs.model(other | {"graphs": x})) for x in (True, False)))


@pytest.mark.parametrize("fault", ["reads back", "replays nothing", "third capture"])
def test_a_failed_capture_ends_as_with_graphs_turned_off(inputs, monkeypatch, caplog, fault):
    record, calls = graphs.Recorder.record, []

    def broken(recorder, work):
        calls.append(work)
        if fault == "replays nothing":
            return record(recorder, work)[0], lambda: None
        if fault == "reads back" or len(calls) > 4:
            return record(recorder, lambda: work()[0].sum().item())
        return record(recorder, work)

    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    monkeypatch.setattr(graphs.Recorder, "record", broken)
    settings = SHORT | {"tasks": BOTH, "finetune.accumulation": 2}
    on, off = inputs.trial(), inputs.trial()
    if fault == "replays nothing":  # a tape, unlike a graph, has run once while it was recorded
        monkeypatch.setattr(graphs.torch, "_foreach_copy_", lambda *_: None)
    updates = list(inputs.train(settings, on))
    assert on.notes["graphs"].startswith("off (")
    assert "Going on without CUDA graphs" in caplog.text
    assert updates == list(inputs.train(settings | {"graphs": False}, off))
    assert on.predictions == off.predictions


@pytest.mark.slow
def test_graphs_tell_adapters_apart(inputs, monkeypatch):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    base = {"max_length": 8, "finetune": LORA}
    changes = [{}, {"alpha": 4}, {"dropout": 0.3}, {"rank": 2}, {"targets": ["key", "value"]}]
    for change in [*({"finetune.lora": x} for x in changes), {"precision": "fp16"}]:
        on, off = (inputs.model(merge(base, change | {"graphs": x})) for x in (True, False))
        assert_equal(weights_after(on, 4), weights_after(off, 4))
        assert on.graphs.replays > 0 and not on.graphs.failure


def test_an_adapter_on_other_weights_leaves_the_pretrained_ones_alone(inputs, monkeypatch):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    first, second, third = (inputs.model({"max_length": 8, "finetune": LORA}) for _ in range(3))
    expected = weights_after(first, 2)
    second.load(
        {"heads": {}, "encoder": {k: 2 * w for k, w in first.encoder().state_dict().items()}}
    )
    assert not weights_after(second, 2)[-1].equal(expected[-1])
    assert second.graphs is first.graphs
    assert_equal(weights_after(third, 2), expected)


def test_the_self_check_finds_one_small_gradient_that_is_wrong():
    expected = [torch.ones(1000), torch.full((4,), 1e-3), torch.zeros(4)]
    graphs.check_tensors("gradient", expected, expected)
    for wrong in (0.0, torch.nan):
        with pytest.raises(RuntimeError, match="gradient 2 of 3"):
            found = [expected[0], torch.full((4,), wrong), expected[2]]
            graphs.check_tensors("gradient", found, expected)


def test_a_graph_that_is_right_only_for_its_first_batch_changes_no_result(inputs, monkeypatch):
    tensors = FixedBatch.tensors
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    monkeypatch.setattr(FixedBatch, "tensors", lambda batch: tensors(batch)[1:])
    on, off = (inputs.model(SHORT | {"graphs": flag}) for flag in (True, False))
    assert_equal(weights_after(on), weights_after(off))
    assert "is off by" in on.graphs.failure


def test_a_capture_out_of_memory_fails_its_trial_and_not_the_next(inputs, monkeypatch):
    def record(recorder, work):
        try:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
        finally:  # ending a broken capture can raise an error of its own
            raise RuntimeError("operation failed due to a previous error during capture")

    with monkeypatch.context() as patch:
        patch.setattr(graphs.Recorder, "record", record)
        with pytest.raises(MemoryError, match=r"Out of memory.*graphs: false"):
            list(inputs.train(SHORT, inputs.trial()))
    model = inputs.model(SHORT)
    weights_after(model)
    assert model.graphs.replays > 0 and not model.graphs.failure


@pytest.mark.parametrize("weight", [0, 0.5])
def test_the_graphs_of_earlier_trials_make_room(inputs, monkeypatch, weight):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    settings = SHORT | {"max_length": 8, "finetune.contrastive_weight": weight}
    settings |= {"max_train_rows": 8}
    passes = 2 if weight else 1  # in a step, each with one shape
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2 * passes + 1)
    for number, rate in enumerate([0.1, 0.2, 0.3, 0.4], 1):
        model = inputs.model(settings | {"encoder_dropout": rate})
        trained = weights_after(model, 3)
        assert model.graphs.replays >= number * 3 * passes - bool(weight)
        assert len(model.graphs.captures) <= graphs.MAX_GRAPHS
    plain = inputs.model(settings | {"encoder_dropout": rate, "graphs": False})
    assert_equal(trained, weights_after(plain, 3))


def test_a_diverged_trial_does_not_turn_the_workers_graphs_off(inputs):
    model = inputs.model(merge(SHORT, {"finetune.lr": 1e30, "finetune.warmup": 0}))
    assert not weights_after(model)[-3].isfinite().all()
    assert not model.graphs.failure


def test_the_number_of_graphs_is_bounded(inputs, monkeypatch):
    monkeypatch.setattr(graphs, "CAPTURE_AT", 1)
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 1)
    on, off = (inputs.model(SHORT | {"tasks": BOTH, "graphs": x}) for x in (True, False))
    assert_equal(weights_after(on), weights_after(off))
    assert len(on.graphs.captures) == 1


@pytest.mark.parametrize("name", checks.CHECKS)
@pytest.mark.slow
def test_the_doctors_checks_pass(inputs, name):
    finding = checks.CHECKS[name][0](inputs)
    assert finding.passed, finding.detail


@pytest.mark.slow
def test_the_doctor_names_a_pooling_whose_graphs_fail(inputs, monkeypatch):
    from trainables.minbert.model import bert

    attend = bert.attend_from_cls
    monkeypatch.setattr(bert, "attend_from_cls", lambda q, *x: attend(q + 0 * q.sum().item(), *x))
    finding = checks.graphs(inputs)
    assert finding.passed is False and "pooler" in finding.detail


def test_any_batch_has_filler_and_padding_to_spare(inputs):
    hardware, random = inputs.model(SHORT).hardware, np.random.default_rng(0)
    for lengths in [np.full(4, 32), np.full(2, 512), *random.integers(2, 513, (30, 8))]:
        batch = FixedBatch(lengths, hardware)
        block, numbers = batch.one_block, hardware.tensor(np.arange(batch.size))
        assert_equal(block.slots[block.token_slots][: batch.tokens], numbers[: batch.tokens])
        assert (block.slots[~block.masks[0].flatten()] >= batch.tokens).all()
        assert not block.masks[0].flatten()[block.token_slots[batch.tokens :]].any()
