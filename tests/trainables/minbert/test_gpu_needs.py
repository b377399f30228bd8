"""What minBERT asks of a GPU, and what it does without one. No test here needs a GPU."""

import pytest
import torch
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.planning.resolution import Request, resolve
from trainables import minbert
from trainables.errors import InputError
from trainables.keys import flatten
from trainables.minbert import hardware
from trainables.minbert.config import pretrained
from trainables.minbert.diagnosis import checks
from trainables.minbert.features import encoder_pass, shards
from trainables.minbert.features.texts import distinct
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.model import graphs
from trainables.minbert.model.batch import FixedBatch
from trainables.minbert.schedules import draw_steps

AUTO = {"device": "auto", "precision": "auto"}
FROZEN = {"tasks": ["sst"], "frozen": {"epochs": 1}}
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.fixture
def as_bert_base(monkeypatch):
    monkeypatch.setattr(pretrained, "layer_count", lambda files: 12)
    monkeypatch.setattr(pretrained, "hidden_size", lambda files: 768)


def test_only_graphs_on_a_large_model_keep_a_whole_gpu_busy(lab, request):
    tuned = AUTO | {"finetune": {}}
    assert minbert.train_gpu_share(lab.fetch(tuned)) == 0.25
    request.getfixturevalue("as_bert_base")
    changes = [{}, {"graphs": False}, {"encoder": "huggingface"}, {"device": "cpu"}]
    assert [minbert.train_gpu_share(lab.fetch(tuned, c)) for c in changes] == [1, 0.25, 0.25, 0]
    assert minbert.train_gpu_share(lab.fetch(AUTO, FROZEN)) == 0


def test_the_memory_estimate_grows_with_the_batch_and_the_texts(lab, as_bert_base):
    def gigabytes(task, batch):
        config = lab.fetch({"tasks": [task], "finetune.batch_size": batch})
        return minbert.train_gpu_memory(config) / 1e9

    least = 16 * 110e6 / 1e9  # weights, gradients and two moments
    assert least < gigabytes("sst", 32) < gigabytes("cfimdb", 32) < gigabytes("cfimdb", 128)


def test_the_memory_estimate_counts_the_pool_of_the_graphs(lab, as_bert_base):
    def pool(batch):
        tuned = {"tasks": ["cfimdb"], "finetune.batch_size": batch}
        on, off = (minbert.train_gpu_memory(lab.fetch(tuned, {"graphs": x})) for x in (True, False))
        return on - off

    assert 4 * 85e6 < pool(8) < pool(32)  # the layers' gradients, and a batch's activations


def test_the_speed_settings_are_no_part_of_an_identity(lab):
    plain, changed = (
        minbert.train_identity(flatten(lab.fetch({"finetune": {}}, change)))
        for change in ({}, {"graphs": False, "deterministic": False})
    )
    assert plain == changed
    assert "graphs" in minbert.train_unused(lab.check(AUTO, FROZEN))
    assert "graphs" not in minbert.train_unused(lab.check(AUTO, {"finetune": {}}))


def test_a_gpu_gets_fewer_and_larger_jobs_over_the_same_texts(lab, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CHARACTERS", 300)
    configs = [lab.fetch(AUTO, FROZEN, {"max_train_rows": 100})]
    small, large = minbert.train_jobs(configs), minbert.train_gpu_jobs(configs)
    assert len(small) > len(large) == 3
    texts = [sorted(text for job in jobs for text in job["texts"]) for jobs in (small, large)]
    assert texts[0] == texts[1]
    assert all(job["gpu"] > 0 for job in large)
    assert not any(job["gpu"] for job in minbert.train_gpu_jobs([lab.fetch(FROZEN)]))


@no_gpu
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_heads_without_a_gpu_read_what_a_gpu_encoded(lab, monkeypatch, caplog, device):
    """The CPU's vectors are filed under the GPU's key, in its place."""
    expected, cache = lab.run(FROZEN), lab.new_cache()
    config = lab.fetch(FROZEN, AUTO, {"device": device})
    for job in minbert.train_gpu_jobs([config]):
        cpu, gpu = (
            shards.Encoding(**job["encoding"] | {"device": d, "precision": p})
            for d, p in [("cpu", "fp32"), ("cuda", "bf16")]
        )
        source = lab.cache.entry(*cpu.entry(job["texts"], 0), None)
        cache.entry(
            *gpu.entry(job["texts"], 0),
            lambda to, source=source: [(to / f.name).hardlink_to(f) for f in source.glob("*.npy")],
        )
    prepared = {encoder_pass.GPU_NOTE: "cuda (H100), bf16"}
    with monkeypatch.context() as patch:
        patch.setattr(encoder_pass, "encode", None)
        found = lab.run(FROZEN, AUTO, {"device": device}, shared=cache, prepared=prepared)
    assert found.updates == expected.updates
    assert found.trial.notes.items() >= {"device": "cuda (H100)", "precision": "bf16"}.items()
    cleared = lab.run(FROZEN, {"device": device}, shared=lab.new_cache(), prepared=prepared)
    assert (cleared.updates, cleared.trial.notes["device"]) == (expected.updates, "cpu")
    assert "so the CPU encodes them" in caplog.text


@no_gpu
@pytest.mark.parametrize(("cuda", "advice"), [(None, "a CUDA build"), ("13.0", "cu126 build")])
def test_a_trial_that_holds_a_gpu_which_torch_cannot_use_stops(lab, monkeypatch, cuda, advice):
    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "_lazy_init", old_driver)
    monkeypatch.setattr(hardware, "cuda_fault", hardware.cuda_fault.__wrapped__)
    with pytest.raises(InputError, match=advice):
        lab.run(AUTO, {"finetune": {}}, gpus=1.0)
    assert lab.run(FROZEN, gpus=1.0).trial.notes["device"] == "cpu"  # as it was asked to


def test_tf32_is_refused_on_a_cpu(lab):
    with pytest.raises(InputError, match="tf32 needs"):
        lab.run(FROZEN, {"precision": "tf32"})


def test_two_gpus_for_one_trial_are_refused():
    with pytest.raises(InputError, match="only 1 GPU"):
        resolve(Request({"name": "two", "base": FROZEN, "resources": {"gpu": 2}}, sample=True))


@pytest.mark.parametrize("task", ["sst", "quora", "sts", "cfimdb"])
@pytest.mark.parametrize("data", ["sample", pytest.param("real", marks=pytest.mark.slow)])
def test_filler_is_a_small_share_of_the_tokens_in_a_few_shapes(lab, request, task, data):
    folder = request.getfixturevalue("public_data") / "cs224n" if data == "real" else None
    checked = lab.check(FROZEN, {"tasks": [task], "max_train_rows": 8000})
    settings = minbert.settings.parse(minbert.train_fetch(checked, folder, data == "sample"))
    inputs = distinct(shards.load_tasks(settings)[0].train.texts)
    lengths = tokenize(settings.model, inputs.texts, 512).lengths
    cpu, steps = hardware.Hardware("cpu", "fp32"), {task: len(inputs.rows)}
    batches = [
        FixedBatch(lengths[inputs.rows[rows].ravel()], cpu)
        for ((_, rows),) in draw_steps(steps, "proportional", 3, 32, 1, 0)
    ]
    filler = 1 - sum(batch.tokens for batch in batches) / sum(batch.size for batch in batches)
    assert filler <= 0.15
    assert len({batch.shape for batch in batches}) <= graphs.MAX_GRAPHS


@pytest.mark.slow
def test_the_doctor_gives_advice_for_a_failed_check_and_exits_with_1(monkeypatch):
    monkeypatch.setattr(checks, "TOLERANCES", {"fp32": 0.0})
    monkeypatch.delitem(checks.CHECKS, "repeatability")
    result = CliRunner().invoke(app, ["doctor", "--device", "cpu", "--precision", "fp32"])
    assert result.exit_code == 1
    for words in ["cpu, in fp32", "FAILED (relative error", "Try precision: fp32", "skipped"]:
        assert words in result.stdout
