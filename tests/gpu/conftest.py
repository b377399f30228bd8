"""Each test here runs on a GPU under `pytest -m gpu`, and otherwise on the CPU, where `Tape`
stands in for a CUDA graph. None needs Ray or a download."""

import shutil
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from trainables.minbert.diagnosis.random_inputs import RandomInputs
from trainables.minbert.model import graphs
from trainables.minbert.model.bert import Shape
from trainables.minbert.training import trial_model


class Address:
    """Where a tensor lies. Like a pointer in a CUDA graph, it does not keep that memory alive."""

    def __init__(self, tensor):
        self.storage = weakref.ref(tensor.untyped_storage())
        self.dtype = tensor.dtype
        self.layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()

    def tensor(self):
        if (storage := self.storage()) is None:
            # Not an Exception, which the trial would answer by going on without graphs.
            pytest.fail(f"A graph uses a freed tensor: {self.dtype}, shape {self.layout[1]}")
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


def storages(values):
    return [x.untyped_storage() for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the same operations on the same memory with the same Python
    numbers, cannot read a value back, and owns only the memory that it allocated itself."""

    def __init__(self):
        super().__init__()
        self.operations, self.pool = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name, options = operation.overloadpacket.__name__, options or {}
        if name in ("_local_scalar_dense", "nonzero"):
            raise RuntimeError(f"{name} is not permitted during a capture")
        result = operation(*arguments, **options)
        if not operation.is_view:
            given = storages((arguments, options))
            self.pool += [new for new in storages(result) if all(new is not old for old in given)]
            if not name.startswith("empty"):
                addresses = tree_map_only(torch.Tensor, Address, (arguments, options, result))
                self.operations.append((operation, addresses))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, addresses in self.operations:
            arguments, options, recorded = tree_map_only(Address, Address.tensor, addresses)
            result = operation(*arguments, **options)
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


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
