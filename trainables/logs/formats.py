"""The formats of logs. Each is a function from a file to its rows, and a line in `FORMATS`.

A row holds what was logged together, by name, with its `step` and `epoch` where they are known.
Every function leaves out a last record that is only half written.
"""

import contextlib
import csv
import importlib
import io
import json
import re
import sqlite3
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.errors import InputError
from trainables.logs.text import json_objects

Row = dict[str, Any]
PART = "\0part"  # in a row: which run it is of, where one file holds several
TIME = "\0time"  # in such a row: when that run began
LINE = "\0line"  # in a row: its line in the file
SPLIT_NAMES = ("split", "phase", "mode", "stage", "set", "subset")  # `acc` becomes `val/acc`
HISTORY_KEYS = ("log_history", "history")
MAX_DEPTH = 8
WANDB_BLOCK = 32_768


def _library(module: str, file: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{file} needs {package} to be read: pip install {package}") from None


def by_step(events: Iterable[tuple[int, str, float]]) -> Iterator[Row]:
    """Join neighbouring scores of one step into a row. Step 0 may mean that none was given."""
    row: Row = {}
    for step, name, value in events:
        if row and (step != row["step"] or not step or name in row):
            yield row
            row = {}
        row |= {name: value, "step": step}
    if row:
        yield row


def tensorboard(file: Path, growing: bool) -> Iterable[Row]:
    return by_step(_tensorboard_scalars(file, growing))


def _tensorboard_scalars(file: Path, growing: bool) -> Iterator[tuple[int, str, float]]:
    """Yield each step, name and value. TensorBoard's own loader is not used, since it takes a
    damaged record for the file's end."""
    event_type = _library("tensorboard.compat.proto.event_pb2", file).Event
    checksum = _library("tensorboard.summary.writer.record_writer", file).masked_crc32c
    with file.open("rb") as records:
        while len(header := records.read(12)) == 12:
            length, expected = struct.unpack("<QI", header)
            if not growing and checksum(header[:8]) != expected:
                if (header + records.read()).strip(b"\0"):  # a crash may leave zeros at the end
                    raise ValueError("a record is damaged")
                return
            if len(data := records.read(length + 4)) < length + 4:
                return
            event = event_type.FromString(data[:-4])
            found = [(v.tag, n) for v in event.summary.value if (n := _scalar(v)) is not None]
            if found and not growing and checksum(data[:-4]) != int.from_bytes(data[-4:], "little"):
                raise ValueError("a record is damaged")
            yield from ((event.step, tag, value) for tag, value in found)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return _shortest(value.simple_value)
    tensor = value.tensor  # as TensorFlow and Keras write scalars
    if tensor.tensor_shape.dim or tensor.dtype not in (1, 2):  # float32 and float64
        return None
    code, listed = ("<f", tensor.float_val) if tensor.dtype == 1 else ("<d", tensor.double_val)
    found = listed[0] if listed else struct.unpack(code, tensor.tensor_content)[0]
    return _shortest(found) if tensor.dtype == 1 else found


def _shortest(single: float) -> float:
    """Return 0.8 for the 0.800000012 that a 32-bit float makes of it."""
    short = float(f"{single:.7g}")
    return short if struct.pack("f", short) == struct.pack("f", single) else single


def wandb(file: Path, growing: bool) -> Iterator[Row]:
    """Yield the rows of `wandb.log`, and last whatever was only put in the run's summary."""
    record_type = _library("wandb.proto.wandb_internal_pb2", file).Record
    summary: Row = {}
    logged: set[str] = set()

    def values(items: Iterable[Any]) -> Row:
        named = {i.key or ".".join(i.nested_key): json.loads(i.value_json or "null") for i in items}
        return dict(_leaves(named))

    for record in map(record_type.FromString, _wandb_records(file.read_bytes())):
        summary |= values(record.summary.update)
        if row := values(record.history.item):
            logged.update(row)
            steps = (row[k] for k in ("trainer/global_step", "train/global_step") if k in row)
            yield row | {"step": next(steps, row.get("_step"))}
    if not growing:
        yield {name: value for name, value in summary.items() if name not in logged}


def _wandb_records(data: bytes) -> Iterator[bytes]:
    """Yield the records of a LevelDB log with a header of 7 bytes. W&B has no reader for it."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if (left := -at % WANDB_BLOCK) and left < 7:
            at += left
            continue
        expected, length, kind = struct.unpack_from("<IHB", data, at)
        piece = data[at + 7 : at + 7 + length]
        if len(piece) < length or (not kind and not data[at:].strip(b"\0")):
            return
        if not kind and not length:  # the rest of the block is padding
            at += left or WANDB_BLOCK
            continue
        if zlib.crc32(bytes([kind]) + piece) != expected:
            raise ValueError("a record is damaged")
        at, record = at + 7 + length, piece if kind in (1, 2) else record + piece
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield record


def mlflow_database(file: Path, growing: bool) -> Iterator[Row]:
    """Yield the rows of each run. MLflow's client might create or upgrade a store in use."""
    query = (
        "SELECT run_uuid, start_time, step, key, value, is_nan FROM metrics JOIN runs "
        "USING (run_uuid) WHERE lifecycle_stage = 'active' ORDER BY timestamp, metrics.rowid"
    )
    runs = defaultdict(list)
    uri = f"{file.absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        for run, start, step, name, value, is_nan in database.execute(query).fetchall():
            runs[run, start or 0].append((step, name, float("nan") if is_nan else value))
    for (run, start), events in runs.items():
        yield from (row | {PART: run, TIME: start / 1000} for row in by_step(events))


def mlflow_metric(file: Path, growing: bool) -> Iterator[Row]:
    """Read one metric in an `mlruns` folder. Each line has a time, a value and a step."""
    name = re.split(r"[0-9a-f]{32}/metrics/", file.as_posix())[-1]
    for line in file.read_text().split("\n")[:-1]:
        _, value, step, *_ = line.split()
        yield {name: value, "step": int(step)}


def table(file: Path, growing: bool) -> Iterator[Row]:
    """Read a header and a row for each step, as the CSV loggers of Lightning and Keras write."""
    text = file.read_text(encoding="utf-8-sig")
    is_cut = not text.endswith("\n")
    text = text[: text.rfind("\n") + 1] if growing else text
    delimiter = max(",\t;", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, [c.strip() for c in cells]) for cells in reader if any(cells)]
    header = lines[0][1] if lines else []
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f'two columns are named "{twice[0]}"')
    for line, cells in lines[1:]:
        if len(cells) < len(header) and is_cut and line == lines[-1][0]:
            return
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise ValueError(f"line {line} has {len(cells)} cells for {len(header)} columns")
        if cells != header:  # a logger that is started again repeats it
            row = {n: c for n, c in zip(header, cells, strict=False) if c and c != "NA"}
            yield _with_split(row) | {LINE: line}


def json_lines(file: Path, growing: bool) -> Iterator[Row]:
    for at, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        yield from (_with_split(dict(_leaves(each))) | {LINE: at} for each in json_objects(line))


def json_document(file: Path, growing: bool) -> Iterator[Row]:
    """A list of objects gives a row each, as in `trainer_state.json`. Lists of numbers are read
    side by side. Single values come last, once the run has ended, since they may be rewritten."""
    try:
        document = json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        yield from json_lines(file, growing)
        return
    single: Row = {}
    columns: dict[int, dict[str, list[Any]]] = defaultdict(dict)  # by their length
    for key, value in _leaves(document if isinstance(document, dict) else {"history": document}):
        if not isinstance(value, list):
            single[key] = value
        elif all(isinstance(each, dict) for each in value):
            prefix = "" if key in HISTORY_KEYS else f"{key}."
            for each in value:
                place = {name: each[name] for name in ("step", "epoch") if name in each}
                yield _with_split(dict(_leaves(each, prefix))) | place
        else:
            columns[len(value)][key] = value
    for lists in columns.values():
        yield from (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    if not growing:
        yield single


def plain_text(file: Path, growing: bool) -> Iterable[Row]:
    """A `.log` or `.txt` file counts if it is JSON Lines, or a table that starts with the epoch."""
    with file.open("rb") as opened:
        start = opened.read(6)
    if start.startswith(b'{"'):
        return json_lines(file, growing)
    return table(file, growing) if start in (b"epoch,", b"epoch\t", b"epoch;") else ()


def _leaves(mapping: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        elif value is not None:
            yield f"{prefix}{key}", value


def _with_split(row: Row) -> Row:
    """Keep the `acc` of a row for val apart from the `acc` of a row for train."""
    words = (row[name] for name in SPLIT_NAMES if isinstance(row.get(name), str))
    split = next((w for w in words if re.match(r"(?i)train|val|eval|dev|test|hel", w)), None)
    if not split:
        return row
    return {n if position_of(n) else f"{split}/{n}": value for n, value in row.items()}


def position_of(name: str) -> str | None:
    """Return "step" or "epoch" if a logged name is a usual spelling of one."""
    return _POSITIONS.get(name.lower())


_POSITIONS = dict.fromkeys(["step", "global_step", "iter", "iteration"], "step")
_POSITIONS |= dict.fromkeys(["epoch", "train/epoch"], "epoch")


@dataclass(frozen=True)
class Format:
    pattern: str  # for a file's path. Files that differ only in its group `turn` are one log.
    rows: Callable[[Path, bool], Iterable[Row]]  # the flag says whether the run may still write
    is_text: bool = True  # so that a file can be searched for a name without parsing it


_ROTATED = r"(?P<turn>\.[\d_-]+)?"
FORMATS = {
    "TensorBoard": Format(r"(?P<turn>[^/]*\.tfevents\.[^/]*)", tensorboard, is_text=False),
    "W&B": Format(r"[^/]*\.wandb", wandb, is_text=False),
    "MLflow database": Format(r"ml[\w-]*\.(?:db|sqlite3?)", mlflow_database, is_text=False),
    "MLflow folder": Format(r"[0-9a-f]{32}/metrics/.+", mlflow_metric, is_text=False),
    "Trainer": Format(r"(?P<turn>checkpoint-\d+/)?trainer_state\.json", json_document),
    "CSV": Format(rf"[^/]*\.[ct]sv{_ROTATED}", table),
    "JSON Lines": Format(rf"[^/]*\.(?:jsonl|ndjson){_ROTATED}", json_lines),
    "JSON": Format(rf"[^/]*\.json{_ROTATED}", json_document),
    "text": Format(rf"[^/]*\.(?:log|txt){_ROTATED}", plain_text),
}
