"""Each test here runs on a GPU under `pytest -m gpu`, and otherwise on the CPU, where `Tape`
stands in for a CUDA graph. None needs Ray or a download."""

import shutil

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainables.minbert.diagnosis.random_inputs import RandomInputs
from trainables.minbert.model import graphs
from trainables.minbert.model.bert import Shape
from trainables.minbert.training import trial_model


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the same operations on the same memory with the same Python
    numbers, and allows neither reading a value back nor a tensor from outside torch."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        if name in ("_local_scalar_dense", "nonzero"):
            raise RuntimeError(f"{name} is not permitted during a capture")
        result = operation(*arguments, **options or {})
        if not operation.is_view and not name.startswith("empty"):
            self.operations.append((operation, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, recorded in self.operations:
            result = operation(*arguments, **options)
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class TapeRecorder:
    def warm_up(self, work):
        return work()

    def record(self, work):
        with Tape() as tape:
            return work(), tape.replay


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "Recorder", TapeRecorder)
        monkeypatch.setattr(trial_model, "GRAPH_DEVICES", ("cpu",))
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    graphs.worker_graphs.cache_clear()
    yield request.param
    graphs.worker_graphs.cache_clear()
    torch.set_deterministic_debug_mode("default")


@pytest.fixture
def inputs(tmp_path, device):
    shape = Shape(60, 32, 2, 2, 48) if device == "cpu" else Shape(500, 256, 3, 4, 512)
    yield RandomInputs(tmp_path / "inputs", shape, 60, device=device, precision="fp32")
    shutil.rmtree(tmp_path / "inputs")
