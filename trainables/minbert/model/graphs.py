"""The encoder's forward and backward passes, replayed as CUDA graphs.

Python takes longer to launch a pass's thousand kernels than the GPU takes to run them. A graph
launches them all at once, but it fixes every shape, address and Python number. It runs the
kernels of the ordinary pass over a `FixedBatch` with the same random draws, so whether a batch is
replayed changes the speed and not the result. Heads, losses and the optimizer stay outside.
"""

import copy
import functools
import logging
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from trainables.minbert.hardware import is_out_of_memory
from trainables.minbert.model.batch import FixedBatch
from trainables.minbert.model.bert import Bert

logger = logging.getLogger(__name__)

CAPTURE_AT = 3  # a shape's third batch: a capture costs about as much as ten ordinary passes
MAX_GRAPHS = 64
CHECKED_BATCHES = 2  # the one that was captured, and the next one of its shape
TOLERANCE = 0.02  # of each tensor's relative error. Other dropout masks give ten times that.

T = TypeVar("T")
Pass = Callable[[Bert, Tensor, FixedBatch], tuple[Tensor, ...]]  # hashable: it is part of a key


class Recorder:
    """Records CUDA graphs, which share their working memory. The tests replace it on a CPU."""

    def __init__(self) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        # All stay until the last is done with: when torch destroys a graph, it frees the cuBLAS
        # workspace that the others on its stream still use (pytorch#193402).
        self.graphs: list[torch.cuda.CUDAGraph] = []

    def warm_up(self, work: Callable[[], T]) -> T:
        """Run `work` on the capture's stream, as libraries cannot set up during a capture."""
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                return work()
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def record(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        """Capture `work`. Return its tensors, and a function that computes them again."""
        self.graphs.append(graph := torch.cuda.CUDAGraph())
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        intact = generator.clone_state()
        try:
            # After a failure, torch neither leaves the stream nor frees the random generator.
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, self.pool, self.stream):
                result = work()
        except Exception:
            generator.graphsafe_set_state(intact)
            raise
        return result, graph.replay


class Lane:
    """Memory for one forward pass and its backward pass. `contrastive_weight` needs two."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.recorder = Recorder()
        self.grads = [torch.zeros_like(parameter) for parameter in parameters]
        self.is_busy = False

    def clear(self, parameters: Sequence[Tensor]) -> None:
        """Move out any gradients that an earlier batch of this step has left in the lane."""
        for parameter, grad in zip(parameters, self.grads, strict=True):
            if parameter.grad is not None and parameter.grad.data_ptr() == grad.data_ptr():
                parameter.grad = grad.clone()


def _trained(encoder: Bert) -> list[nn.Parameter]:
    return [parameter for parameter in encoder.parameters() if parameter.requires_grad]


class PassResult(NamedTuple):
    outputs: list[Tensor]
    output_grads: list[Tensor]
    grads: dict[int, Tensor]  # by the parameter's index; a parameter that was not used has none


class Capture:
    """The forward and the backward graph of one shape.

    A graph holds only addresses, so this object keeps alive everything that its graphs use.
    """

    def __init__(self, lane: Lane, run: Pass, twin: Bert, inputs: Tensor, batch: FixedBatch):
        self.lane, self.run, self.twin = lane, run, twin
        self.inputs, self.batch = inputs.clone(), FixedBatch(batch.lengths, batch.hardware)
        self.batch.tensors()  # copies them to the device, which a capture forbids
        self.checked_batches = 0
        expected = self._ordinary_pass(inputs, batch)
        self.output_grads = [torch.zeros_like(output) for output in expected.outputs]
        self.used = list(expected.grads)
        self.grads = [lane.grads[index] for index in self.used]

        def backward() -> None:
            parameters = _trained(twin)
            used = [parameters[index] for index in self.used]
            torch._foreach_copy_(self.grads, torch.autograd.grad(outputs, used, self.output_grads))

        with batch.hardware.undoing_draws():
            outputs, self.forward = lane.recorder.record(lambda: run(twin, self.inputs, self.batch))
            _, self.backward = lane.recorder.record(backward)
        self.outputs = [output.detach() for output in outputs]
        self._compare(expected)

    def load(self, inputs: Tensor, batch: FixedBatch) -> None:
        """Copy a batch of this shape to where the graphs read it."""
        self.inputs.copy_(inputs)
        for static, tensor in zip(self.batch.tensors(), batch.tensors(), strict=True):
            static.copy_(tensor)

    def check(self, inputs: Tensor, batch: FixedBatch) -> None:
        """Raise RuntimeError unless a replay of this batch agrees with an ordinary pass."""
        expected = self._ordinary_pass(inputs, batch)
        self.load(inputs, batch)
        self._compare(expected)

    def _ordinary_pass(self, inputs: Tensor, batch: FixedBatch) -> PassResult:
        """Run a pass without graphs. Raise FloatingPointError if its result is not finite."""

        def work() -> PassResult:
            outputs = self.run(self.twin, inputs, batch)
            output_grads = [output.detach().sin() / 100 for output in outputs]
            parameters = _trained(self.twin)
            grads = torch.autograd.grad(outputs, parameters, output_grads, allow_unused=True)
            used = {index: grad for index, grad in enumerate(grads) if grad is not None}
            return PassResult([output.detach() for output in outputs], output_grads, used)

        batch.tensors()  # made on the trial's stream, which goes on to use them
        with batch.hardware.undoing_draws():
            result = self.lane.recorder.warm_up(work)
        if not torch.nn.utils.get_total_norm([*result.outputs, *result.grads.values()]).isfinite():
            raise FloatingPointError
        return result

    def _compare(self, expected: PassResult) -> None:
        torch._foreach_copy_(self.output_grads, expected.output_grads)
        with self.batch.hardware.undoing_draws():
            self.forward()
            check_tensors("output", self.outputs, expected.outputs)
            self.backward()
            check_tensors("gradient", self.grads, list(expected.grads.values()))
        self.checked_batches += 1


def check_tensors(name: str, replayed: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raise RuntimeError if any tensor differs by more than `TOLERANCE` of its own norm."""
    pairs = zip(replayed, expected, strict=True)
    gaps = torch.stack([(found.float() - right.float()).norm() for found, right in pairs])
    norms = torch.stack([right.float().norm() for right in expected])
    for index, is_close in enumerate((gaps <= TOLERANCE * norms).tolist()):
        if not is_close:
            which, error = f"{name} {index + 1} of {len(expected)}", gaps[index] / norms[index]
            raise RuntimeError(f"a graph's {which} is off by {error:.2g} of its size")


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, capture: Capture, *parameters: Tensor) -> tuple[Tensor, ...]:
        context.capture, capture.lane.is_busy = capture, True
        capture.forward()
        return tuple(output.clone() for output in capture.outputs)

    @staticmethod
    def backward(context: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        capture = context.capture
        for static, grad in zip(capture.output_grads, output_grads, strict=True):
            static.copy_(grad)
        capture.backward()
        capture.lane.is_busy = False
        return None, *(grad.detach() for grad in capture.grads)


class Graphs:
    """A worker's graphs for one architecture. Each trial copies its weights into their memory."""

    def __init__(self) -> None:
        self.failure = ""
        self.replays = 0
        self._owner: Callable[[], Bert | None] = lambda: None
        self._twin: Bert | None = None  # holds the addresses that the graphs know
        self._parameters: list[nn.Parameter] = []  # those that the owner trains
        self._seen: Counter[Hashable] = Counter()
        self._forget()

    def _forget(self) -> None:
        """Drop all graphs, since a recorder cannot give up only some of its own."""
        self.captures: dict[Hashable, Capture] = {}
        self._lanes: list[Lane] = []
        self._inherited: set[Hashable] = set()  # captures that this trial has not used
        self._lacks_room = False

    def run(
        self, run: Pass, encoder: Bert, inputs: Tensor, batch: FixedBatch
    ) -> tuple[Tensor, ...]:
        """Return what `run(encoder, inputs, batch)` would, with the same gradients."""
        capture = None if self.failure else self._find(run, encoder, inputs, batch)
        if capture is None:
            return run(encoder, inputs, batch)
        capture.load(inputs, batch)
        self.replays += 1
        return _Replay.apply(capture, *(self._parameters[index] for index in capture.used))

    def _find(self, run: Pass, encoder: Bert, inputs: Tensor, batch: FixedBatch) -> Capture | None:
        """Return a checked capture for this batch, or None if it is to take the ordinary pass."""
        twin = self._adopt(encoder)
        number = next((n for n, lane in enumerate(self._lanes) if not lane.is_busy), None)
        number = len(self._lanes) if number is None else number
        key = number, run, batch.shape, batch.hardware, torch.are_deterministic_algorithms_enabled()
        self._seen[key] += 1
        self._inherited.discard(key)
        if self._seen[key] < CAPTURE_AT or not self._make_room(key):
            return None
        try:
            if number == len(self._lanes):
                self._lanes.append(Lane(self._parameters))
            self._lanes[number].clear(self._parameters)
            if key not in self.captures:
                self.captures[key] = Capture(self._lanes[number], run, twin, inputs, batch)
            elif self.captures[key].checked_batches < CHECKED_BATCHES:
                self.captures[key].check(inputs, batch)
            return self.captures[key]
        except FloatingPointError:  # this trial has diverged, and nothing can be checked on it
            self._seen[key] = 0
        except Exception as error:
            self._forget()
            if is_out_of_memory(error):
                raise
            self.failure = f"{type(error).__name__}: {error}".splitlines()[0]
            logger.warning(f"Going on without CUDA graphs, and so more slowly. {self.failure}")
        return None

    def _make_room(self, key: Hashable) -> bool:
        """Return whether this capture fits, after dropping earlier trials' graphs if need be.

        Graphs are dropped only while no pass is waiting for its backward half.
        """

        def fits() -> bool:
            return key in self.captures or len(self.captures) < MAX_GRAPHS

        self._lacks_room |= not fits()
        if self._lacks_room and self._inherited and not any(x.is_busy for x in self._lanes):
            self._forget()
        return fits()

    def _adopt(self, encoder: Bert) -> Bert:
        """Make the encoder's parameters share their memory with the twin's, and return the twin.

        The twin is the copy of the encoder that is captured. The trial's own cannot be, because
        autograd ties a parameter to the stream that last used it.
        """
        if self._twin is None:
            # Frozen weights are copied: they belong to the worker's pretrained encoder, which
            # the next trial's weights must not overwrite.
            own: dict[int, Any] = {
                id(p): nn.Parameter(p.data if p.requires_grad else p.data.clone(), p.requires_grad)
                for p in encoder.parameters()
            }
            self._twin = copy.deepcopy(encoder, own)
        if (owner := self._owner()) is not encoder:
            for parameter in owner.parameters() if owner else ():
                parameter.data = parameter.data.clone()
            self._owner, self._parameters = weakref.ref(encoder), _trained(encoder)
            for parameter, shared in zip(
                encoder.parameters(), self._twin.parameters(), strict=True
            ):
                parameter.data = shared.data.copy_(parameter.data)
            for lane in self._lanes:
                lane.is_busy = False
            self._inherited, self._lacks_room = set(self.captures), False
        return self._twin


@functools.lru_cache(maxsize=1)
def worker_graphs(*architecture: Hashable) -> Graphs:
    return Graphs()
