"""Shares, from faked nodes and memory figures."""

import math
import time
from types import SimpleNamespace

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cluster.allotment import Allotment
from orchestrator.cluster.connection import slurm_memory
from orchestrator.execution.messages import Work
from orchestrator.ledger.gpu_use import GpuUse, sharing_advice
from orchestrator.planning import gpu_meter
from orchestrator.planning.placement import Needs, Node, Share, choose_share, slots
from orchestrator.spec.model import Spec

GIB = 2**30
BUSY, IDLE, NO_GPU = (Needs(gpu, 3 * GIB, 6 * GIB) for gpu in (1, 0.25, 0))
LARGE = Node(16, 1, gpu_memory=80 * GIB)
OUT_OF_MEMORY = "OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB"


def spec_with(**keys):
    return Spec.model_validate({"name": "s"} | keys)


@pytest.mark.parametrize(
    ("spec", "nodes", "needs", "trials", "share", "at_once"),
    [
        ({}, [Node(8)], BUSY, 50, Share(1, 0), 8),
        ({}, [Node(8)], BUSY, 2, Share(4, 0), 2),
        ({"max_concurrent": 1}, [Node(8)], BUSY, 50, Share(8, 0), 1),
        ({}, [Node(16, memory=12 * GIB)], BUSY, 50, Share(4, 0), 4),
        ({}, [Node(4), Node(16, 2)], BUSY, 50, Share(8, 1), 2),
        ({}, [Node(4, 1)], NO_GPU, 50, Share(1, 0), 4),
        ({"resources": {"gpu": 0.4}}, [Node(8, 2)], BUSY, 50, Share(2, 0.4), 4),
        ({"resources": {"gpu": 1}}, [Node(8)], BUSY, 50, Share(1, 1), 0),
        ({"resources": {"cpu": 6}}, [Node(4), Node(4)], BUSY, 50, Share(6, 0), 0),
        # A trial that leaves the GPU idle shares it, as far as each of these allows:
        ({}, [LARGE], IDLE, 50, Share(4, 0.25), 4),
        ({}, [Node(16, 1)], IDLE, 50, Share(4, 0.25), 4),
        ({}, [Node(16, 1, gpu_memory=24 * GIB)], IDLE, 50, Share(5, 0.333), 3),
        ({}, [LARGE, Node(16, 1, gpu_memory=16 * GIB)], IDLE, 50, Share(8, 0.5), 4),
        ({}, [Node(16, 1, gpu_memory=4 * GIB)], IDLE, 50, Share(16, 1), 1),
        ({}, [Node(2, 1)], IDLE, 50, Share(1, 0.5), 2),
        ({}, [Node(16, 2, memory=12 * GIB)], IDLE, 50, Share(4, 0.5), 4),
        ({}, [Node(16, 4)], IDLE, 4, Share(4, 1), 4),
        ({"max_concurrent": 2}, [LARGE], IDLE, 50, Share(8, 0.5), 2),
        ({"resources": {"cpu": 8}}, [LARGE], IDLE, 50, Share(8, 0.5), 2),
        # The spec wins.
        ({"resources": {"gpu": 1}}, [LARGE], IDLE, 50, Share(16, 1), 1),
        ({"resources": {"gpu": 0}}, [LARGE], IDLE, 50, Share(1, 0), 16),
        ({"resources": {"gpu": 0.25}}, [Node(2, 1, gpu_memory=GIB)], BUSY, 9, Share(0.5, 0.25), 4),
    ],
)
def test_the_cluster_is_divided_among_the_trials(spec, nodes, needs, trials, share, at_once):
    assert choose_share(spec_with(**spec), nodes, needs, trials) == share
    assert slots(share, nodes) == at_once


@given(st.integers(1, 64), st.integers(1, 8), st.integers(1, 200), st.floats(0.01, 1))
def test_a_default_share_fits_the_node_and_overfills_no_gpu(cores, gpus, gib, wish):
    nodes = [Node(cores, gpus, gpu_memory=gib * GIB)]
    share = choose_share(spec_with(), nodes, Needs(wish, GIB, 6 * GIB), 1000)
    assert slots(share, nodes) == gpus * share.per_gpu
    assert share.per_gpu == 1 or share.per_gpu * 6 < gib


def trial(number):
    return Work(number, "search", {})


def fill(allotment, phase="search", extra=0):
    """Gives out work while there is room, and returns each share."""
    room = {"for_job": phase == "prepare", "slots": lambda share: slots(share, allotment.nodes)}
    shares = []
    while allotment.has_room(**room, extra=extra):
        last = max((id_ for _, id_ in allotment.given), default=0)
        shares.append(allotment.give(Work(last + 1, phase, {})))
    return shares


def test_the_encoder_pass_gets_the_gpu_and_frozen_heads_every_core():
    allotment = Allotment(spec_with(), [LARGE], Needs(0, GIB), 85)
    allotment.place_jobs([{"gpu": 0.25}] * 8)
    assert fill(allotment, "prepare") == [Share(4, 0.25)] * 4
    for index in range(1, 5):
        allotment.release(Work(index, "prepare", {}))
    assert fill(allotment) == [Share(1, 0)] * 16


@pytest.mark.parametrize(("node", "spec"), [(Node(16), {}), (LARGE, {"resources": {"gpu": 0}})])
def test_jobs_without_a_gpu_use_the_workers_of_the_trials(node, spec):
    allotment = Allotment(spec_with(**spec), [node], Needs(0, GIB), 85)
    allotment.place_jobs([{"gpu": 0.25}])
    assert allotment.for_jobs == allotment.for_trials == Share(1, 0)


def test_a_trial_out_of_memory_gets_twice_the_room_until_it_is_alone():
    allotment = Allotment(spec_with(), [LARGE], IDLE, 50)
    gpus, retried = [], True
    while retried:
        gpus.append(allotment.give(trial(1)).gpu)
        assert not allotment.make_room(trial(1), "KeyError: 'a bug'")
        retried = allotment.make_room(trial(1), OUT_OF_MEMORY)
        allotment.release(trial(1))
    assert gpus == [0.25, 0.5, 1]


def test_neighbours_that_run_out_together_halve_the_sharing_once():
    allotment = Allotment(spec_with(), [LARGE], IDLE, 50)
    fill(allotment)
    assert all(allotment.make_room(trial(number), OUT_OF_MEMORY) for number in range(1, 5))
    assert allotment.for_trials == Share(8, 0.5)


def test_the_specs_share_holds_for_all_but_the_retry_which_is_not_overtaken():
    allotment = Allotment(spec_with(resources={"gpu": 0.25}), [LARGE], IDLE, 50)
    fill(allotment)
    assert allotment.make_room(trial(1), OUT_OF_MEMORY)
    allotment.release(trial(1))
    assert allotment.give(trial(1)) == Share(8, 0.5)
    for number in (2, 3, 4):
        allotment.release(trial(number))
    assert fill(allotment) == []
    allotment.note_start(trial(1))
    assert fill(allotment) == [Share(4, 0.25)] * 2


@pytest.mark.parametrize(("peak", "gpu"), [(60, 0.25), (76, 0.333)])
def test_a_measured_peak_near_the_limit_lowers_the_sharing(peak, gpu):
    allotment = Allotment(spec_with(), [LARGE], IDLE, 50)
    fill(allotment)
    for number in range(1, 5):
        allotment.note_use(trial(number), GpuUse(10, 6, peak * GIB, 80 * GIB))
    assert allotment.for_trials.gpu == gpu
    assert allotment.use == GpuUse(10, 6, peak * GIB, 80 * GIB)  # the one GPU, counted once
    assert sharing_advice(allotment.use_alone) == ""


def test_a_few_trials_wait_for_the_autoscaler_within_max_concurrent():
    assert len(fill(Allotment(spec_with(), [LARGE], BUSY, 50), extra=4)) == 5
    assert len(fill(Allotment(spec_with(max_concurrent=3), [LARGE], BUSY, 50), extra=4)) == 3
    assert len(fill(Allotment(spec_with(), [], BUSY, 50), extra=4)) == 4


@pytest.mark.parametrize(
    ("busy", "peak", "advice"),
    [(20, 8, "gpu: 0.25"), (45, 8, "gpu: 0.5"), (20, 30, "gpu: 0.5"), (0, 1, "gpu: 0}")],
)
def test_sharing_is_advised_as_far_as_time_and_memory_allow(busy, peak, advice):
    assert advice in sharing_advice(GpuUse(100, busy, peak, 80))


@pytest.mark.parametrize("use", [GpuUse(), GpuUse(100, 70, 8, 80), GpuUse(100, 20, 60, 80)])
def test_sharing_is_not_advised_for_a_busy_a_full_or_an_unmeasured_gpu(use):
    assert sharing_advice(use) == ""


def test_the_meter_reads_only_the_trials_gpu_and_survives_a_failing_library(monkeypatch):
    def memory(gpu):
        if (used := next(readings, None)) is None:
            failed.append(gpu)
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return SimpleNamespace(used=used, total=80)

    readings, failed = iter([5, 9, 7]), []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(gpu_meter, "SAMPLE_SECONDS", 0.001)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=25))
    meter = gpu_meter.GpuMeter(gpu_meter.visible_gpus())
    while not failed:
        time.sleep(0.001)
    use = meter.take()
    assert (failed, use.busy, use.peak_bytes, use.total_bytes) == ([3], 0.25, 9, 80)
    assert meter.take() == GpuUse()
    assert gpu_meter.smallest_gpu_bytes() == math.inf


def test_a_slurm_job_counts_only_its_own_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2048")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert slurm_memory() == 8 * GIB
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert slurm_memory() == GIB
