"""How long a trial will take, from a few real steps on a few of its rows."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from trainables.cache import Cache
from trainables.data.tasks import Columns, Split, Task
from trainables.digests import digest
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import STAGES, Contrastive, Settings, Stage
from trainables.minbert.features.encoder_pass import encode, frozen_encoder
from trainables.minbert.features.readers import NetworkReader
from trainables.minbert.features.shards import (
    POOLED,
    Encoding,
    cached_depth,
    cached_splits,
    characters,
)
from trainables.minbert.features.texts import (
    Text,
    contrastive_examples,
    distinct,
    load_tasks,
)
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.hardware import Hardware
from trainables.minbert.model.graphs import CAPTURE_AT
from trainables.minbert.schedules import draw_steps, stream_seed
from trainables.minbert.training.loop import Loop, Timeline
from trainables.minbert.training.trial_model import TrialModel

SAMPLED_TEXTS = 400  # to learn how many tokens a character makes
TIMED_TOKENS = {"cpu": 2000, "cuda": 60_000, "mps": 8000}
TIMED_SECONDS = 0.2  # quick work is repeated for this long


@dataclass(frozen=True)
class Pace:
    """Seconds that the parts of one stage take."""

    setup: float
    batch: dict[str, float]  # by source: forward and backward, on a full batch
    update: float
    row: dict[str, float]  # by task: predicting one row


class Stopwatch:
    """Times trials, and reuses its measurements for arms that differ in nothing that takes time."""

    def __init__(self, scratch: Cache) -> None:
        self.scratch = scratch
        self._paces: dict[str, Pace] = {}
        self._token_seconds: dict[str, float] = {}

    def trial_seconds(self, settings: Settings, hardware: Hardware) -> tuple[float, float]:
        """Estimate the seconds of an unpruned search trial, and of a replicate."""
        tasks, search, heldout = load_tasks(settings), 0.0, 0.0
        for stage in settings.stages:
            pace = self._pace(settings, stage, hardware)
            sizes = {name: len(c[0]) for name, c in _sources(settings, stage, tasks).items()}
            timeline = Timeline.of(stage, list(sizes.values()), stage is settings.stages[-1])
            search += pace.setup + timeline.total * pace.update
            search += sum(
                n * pace.batch[name] for name, n in _batches(settings, stage, sizes).items()
            )
            search += len(timeline.scored) * sum(len(t.val) * pace.row[t.name] for t in tasks)
            search += self._own_pass_seconds(settings, stage, hardware)
            heldout = sum(
                len(t.heldout) * pace.row[t.name] for t in tasks if t.heldout is not t.val
            )
        return search, search + heldout

    def pass_seconds(
        self, encoding: Encoding, texts: list[Text], depths: list[int], hardware: Hardware
    ) -> float:
        """Estimate the seconds that the frozen encoder takes for these texts."""
        key = digest([vars(encoding), len(texts[0]), _mean_length(encoding, texts) > 100])
        if key not in self._token_seconds:
            sample = texts[: _timed_count(encoding, texts, hardware)]
            tokens = tokenize(encoding.model, sample, encoding.max_length, keep=False)
            encoder = frozen_encoder(encoding, hardware)
            seconds = _time(partial(encode, encoder, tokens, [POOLED], hardware), hardware)
            self._token_seconds[key] = seconds / tokens.lengths.sum()
        share = 1 if POOLED in depths else max(depths) / pretrained.layer_count(encoding.model)
        return float(share * self._token_seconds[key] * count_tokens(encoding, texts))

    def _own_pass_seconds(self, settings: Settings, stage: Stage, hardware: Hardware) -> float:
        """Estimate the encoder pass that a trial must run itself, after a contrastive stage."""
        depth = cached_depth(settings, stage)
        if depth is None or not settings.contrastive:
            return 0.0
        splits, encoding = cached_splits(settings, stage), Encoding.of(settings)
        return sum(self.pass_seconds(encoding, texts, [depth], hardware) for texts in splits)

    def _pace(self, settings: Settings, stage: Stage, hardware: Hardware) -> Pace:
        # Settings that cost no time get fixed values. A dropout rate counts only as zero or not.
        even: dict[str, Any] = dict.fromkeys(["lr", "temperature", "warmup", "weight_decay"], 1e-5)
        even |= {"epochs": 1, "schedule": "constant", "task_sampling": "proportional"}
        written = dict(settings) | dict(stage)
        for rate in {"contrastive_weight", "dropout", "encoder_dropout"} & written.keys():
            even[rate] = 0.1 * (written[rate] > 0)
        if cached_depth(settings, stage) == POOLED:
            even["pooling"] = "mean"
        stage = stage.model_copy(update={key: even[key] for key in even if key in dict(stage)})
        general = {key: even.get(key, value) for key, value in settings.general().items()}
        settings = settings.model_copy(update=general | dict.fromkeys(STAGES) | {stage.name: stage})
        key = digest([general, stage.name, stage.as_dict()])
        if key not in self._paces:
            self._paces[key] = _measure(settings, hardware, self.scratch)
        return self._paces[key]


def _measure(settings: Settings, hardware: Hardware, scratch: Cache) -> Pace:
    (stage,) = settings.stages
    tasks, encoding = load_tasks(settings), Encoding.of(settings)
    is_cached = cached_depth(settings, stage) == POOLED
    # A stage that reads from the cache would first have all its rows encoded.
    if cached_depth(settings, stage) is not None:
        tasks = [
            replace(task, train=_first_rows(task.train, stage.batch_size), pool=())
            for task in tasks
        ]
    for _ in range(2):  # the first fills the caches, as an earlier trial would
        start = time.perf_counter()
        loop = Loop(TrialModel(settings, tasks, hardware, scratch, 0), stage, 0)
    setup = time.perf_counter() - start
    batch, updates, joint = {}, [], settings.pair_input == "joint" and stage.name != "contrastive"
    for name, columns in _sources(settings, stage, load_tasks(settings)).items():
        rows = list(range(min(stage.batch_size, len(columns[0]))))
        seconds, update = _time_step(loop, name, rows)
        texts = _sequences(columns, joint)
        timed = _sequences([column[: len(rows)] for column in columns], joint)
        length = 1 if is_cached else _mean_length(encoding, texts) / _mean_length(encoding, timed)
        batch[name] = seconds * length
        updates.append(update)
    row = {task.name: _row_seconds(loop, task, is_cached) for task in tasks}
    return Pace(setup, batch, statistics.mean(updates), row)


def _time_step(loop: Loop, source: str, rows: list[int]) -> tuple[float, float]:
    hardware, updates = loop.model.hardware, []

    def step() -> None:
        hardware.seed(stream_seed(0, "dropout"))
        loss = loop.stage_loss.sources[source].loss(rows)
        if loss.requires_grad:
            loop.optimizer.backward(loss)
        start = _now(hardware)
        loop.optimizer.step(loop.stage.lr)
        updates.append(_now(hardware) - start)

    seconds, update = _time(step, hardware), statistics.median(updates[1:])
    return seconds - update, update


def _row_seconds(loop: Loop, task: Task, is_cached: bool) -> float:
    model, encoding = loop.model, Encoding.of(loop.model.settings)
    joint = model.settings.pair_input == "joint"
    rows = _sequences(task.val.texts, joint=True)
    count = _timed_count(encoding, rows, model.hardware)
    sample = _first_rows(task.train, count) if is_cached else _first_rows(task.val, count)
    examples = model.rows(sample.texts, loop.stage)
    predict = partial(examples.predict, model.heads.by_task[task.name], "mse")
    seconds = _time(predict, model.hardware)
    if not isinstance(examples.reader, NetworkReader):
        return seconds / len(sample)
    tokens = count_tokens(encoding, distinct(task.val.texts, joint).texts)
    return float(seconds / examples.reader.lengths.sum() * tokens / len(task.val))


def _time(work: Callable[[], object], hardware: Hardware) -> float:
    for _ in range(CAPTURE_AT if hardware.device == "cuda" else 1):
        work()  # the first runs allocate memory, compile kernels and capture graphs
    times: list[float] = []
    while sum(times) < TIMED_SECONDS:
        start = _now(hardware)
        work()
        times.append(_now(hardware) - start)
    return statistics.median(times)


def _now(hardware: Hardware) -> float:
    getattr(torch, hardware.device).synchronize()
    return time.perf_counter()


def _sources(settings: Settings, stage: Stage, tasks: list[Task]) -> dict[str, Columns]:
    if isinstance(stage, Contrastive):
        return contrastive_examples(settings, stage, tasks)
    return {task.name: task.train.texts for task in tasks if task.name in stage.tasks}


def _batches(settings: Settings, stage: Stage, sizes: dict[str, int]) -> dict[str, float]:
    """Estimate from one epoch how many full batches the stage takes from each source."""
    rows: Counter[int] = Counter()
    for ((source, drawn),) in draw_steps(sizes, settings.task_sampling, 1, stage.batch_size, 1, 0):
        rows[source] += len(drawn)
    return {
        name: stage.epochs * rows[index] / min(stage.batch_size, size)
        for index, (name, size) in enumerate(sizes.items())
    }


def _first_rows(split: Split, rows: int) -> Split:
    return Split(tuple(column[:rows] for column in split.texts), split.labels[:rows])


def _sequences(columns: Columns, joint: bool) -> list[Text]:
    rows = list(zip(*columns, strict=True))
    return rows if joint else [(text,) for row in rows for text in row]


def _timed_count(encoding: Encoding, texts: list[Text], hardware: Hardware) -> int:
    return max(1, int(TIMED_TOKENS[hardware.device] / _mean_length(encoding, texts)))


def _mean_length(encoding: Encoding, texts: list[Text]) -> float:
    return count_tokens(encoding, texts) / len(texts)


def count_tokens(encoding: Encoding, texts: list[Text]) -> float:
    """Estimate the number of tokens in the texts from the first few hundred."""
    sample = texts[:SAMPLED_TEXTS]
    tokens = tokenize(encoding.model, sample, encoding.max_length).lengths.sum()
    return float(tokens * sum(map(characters, texts)) / sum(map(characters, sample)))
