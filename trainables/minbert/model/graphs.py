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
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainables.minbert.model.batch import FixedBatch
from trainables.minbert.model.bert import Bert

logger = logging.getLogger(__name__)

CAPTURE_AT = 3  # a shape's third batch: a capture costs about as much as ten ordinary passes
MAX_GRAPHS = 64
TOLERANCE = 0.02  # of a replay's relative error. Other dropout masks would give ten times that.

T = TypeVar("T")
Pass = Callable[[Bert, Tensor, FixedBatch], tuple[Tensor, ...]]  # hashable: it is part of a key


class Recorder:
    """All that needs CUDA. The graphs of one recorder share their working memory."""

    def __init__(self) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def warm_up(self, work: Callable[[], T]) -> T:
        """Libraries set themselves up on first use of a stream, which a capture forbids."""
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                return work()
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def record(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        """The tensors that `work` returns, and a function that fills them again."""
        graph = torch.cuda.CUDAGraph()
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
        """Under accumulation, gradients of an earlier batch may still lie in this lane."""
        for parameter, grad in zip(parameters, self.grads, strict=True):
            if parameter.grad is not None and parameter.grad.data_ptr() == grad.data_ptr():
                parameter.grad = grad.clone()


class Capture:
    """The two graphs of one shape, checked against the ordinary pass."""

    def __init__(self, lane: Lane, run: Pass, twin: Bert, inputs: Tensor, batch: FixedBatch):
        self.lane, parameters = lane, list(twin.parameters())
        inputs, batch = inputs.clone(), FixedBatch(batch.lengths, batch.hardware)
        self.inputs = [inputs, *batch.tensors()]

        def ordinary() -> tuple[list[Tensor], Sequence[Tensor | None]]:
            outputs = run(twin, inputs, batch)
            self.output_grads = [output.detach().sin() / 100 for output in outputs]
            grads = torch.autograd.grad(outputs, parameters, self.output_grads, allow_unused=True)
            return [output.detach() for output in outputs], grads

        def backward() -> None:
            used = [parameters[index] for index in self.used]
            torch._foreach_copy_(self.grads, torch.autograd.grad(outputs, used, self.output_grads))

        with batch.hardware.undoing_draws():
            expected, grads = lane.recorder.warm_up(ordinary)
        expected_grads = [grad for grad in grads if grad is not None]
        if not torch.nn.utils.get_total_norm([*expected, *expected_grads]).isfinite():
            raise FloatingPointError
        self.used = [index for index, grad in enumerate(grads) if grad is not None]
        self.grads = [lane.grads[index] for index in self.used]
        with batch.hardware.undoing_draws():
            outputs, self.forward = lane.recorder.record(lambda: run(twin, inputs, batch))
            _, self.backward = lane.recorder.record(backward)
        self.outputs = [output.detach() for output in outputs]
        with batch.hardware.undoing_draws():
            self.forward()
            _check("output", self.outputs, expected)
            self.backward()
            _check("gradient", self.grads, expected_grads)


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    norm = torch.nn.utils.get_total_norm
    differences = [(a.float() - b.float()).norm() for a, b in zip(found, expected, strict=True)]
    return (norm(differences) / norm([tensor.float() for tensor in expected])).item()


def _check(name: str, replayed: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    if not (error := relative_error(replayed, expected)) <= TOLERANCE:
        raise RuntimeError(f"a graph's {name} is off by {error:.2g} of its size")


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
    """A worker's graphs for one architecture. They outlive a trial, whose weights move in."""

    def __init__(self) -> None:
        self.failure = ""
        self.replays = 0
        self._owner: Callable[[], Bert | None] = lambda: None
        self._twin: Bert | None = None  # holds the addresses that the graphs know
        self._parameters: list[nn.Parameter] = []  # the owner's
        self._forget()

    def _forget(self) -> None:
        self.captures: dict[Hashable, Capture] = {}
        self._seen: Counter[Hashable] = Counter()
        self._lanes: list[Lane] = []

    def run(
        self, run: Pass, encoder: Bert, inputs: Tensor, batch: FixedBatch
    ) -> tuple[Tensor, ...]:
        """What `run(encoder, inputs, batch)` gives, with the same gradients."""
        capture = None if self.failure else self._find(run, encoder, inputs, batch)
        if capture is None:
            return run(encoder, inputs, batch)
        for static, tensor in zip(capture.inputs, [inputs, *batch.tensors()], strict=True):
            static.copy_(tensor)
        self.replays += 1
        return _Replay.apply(capture, *(self._parameters[index] for index in capture.used))

    def _find(self, run: Pass, encoder: Bert, inputs: Tensor, batch: FixedBatch) -> Capture | None:
        twin = self._adopt(encoder)
        number = next((n for n, lane in enumerate(self._lanes) if not lane.is_busy), None)
        number = len(self._lanes) if number is None else number
        key = number, run, batch.shape, batch.hardware, torch.are_deterministic_algorithms_enabled()
        self._seen[key] += 1
        is_new = key not in self.captures
        if is_new and (self._seen[key] < CAPTURE_AT or len(self.captures) >= MAX_GRAPHS):
            return None
        try:
            if number == len(self._lanes):
                self._lanes.append(Lane(self._parameters))
            self._lanes[number].clear(self._parameters)
            if is_new:
                self.captures[key] = Capture(self._lanes[number], run, twin, inputs, batch)
        except FloatingPointError:  # this trial has diverged, and nothing can be checked on it
            self._seen[key] = 0
        except Exception as error:
            self.failure = f"{type(error).__name__}: {error}".splitlines()[0]
            logger.warning(f"Going on without CUDA graphs, and so more slowly. {self.failure}")
            self._forget()
        return self.captures.get(key)

    def _adopt(self, encoder: Bert) -> Bert:
        """Makes the encoder's parameters share their memory with the twin's.

        Captures run the twin, since autograd ties a parameter to the stream that last used it.
        """
        if self._twin is None:
            aliases: dict[int, Any] = {id(p): nn.Parameter(p.data) for p in encoder.parameters()}
            self._twin = copy.deepcopy(encoder, aliases)
        if (owner := self._owner()) is not encoder:
            for parameter in owner.parameters() if owner else ():
                parameter.data = parameter.data.clone()
            self._owner, self._parameters = weakref.ref(encoder), list(encoder.parameters())
            for parameter, shared in zip(self._parameters, self._twin.parameters(), strict=True):
                parameter.data = shared.data.copy_(parameter.data)
            for lane in self._lanes:
                lane.is_busy = False
            if len(self.captures) >= MAX_GRAPHS:
                self._forget()
        return self._twin


@functools.lru_cache(maxsize=1)
def worker_graphs(*architecture: Hashable) -> Graphs:
    return Graphs()
