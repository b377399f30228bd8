"""The formats of tables, the options that settle how one is read, and the reader's limits."""

import io
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from trainables.errors import InputError
from trainables.validation import Declared, must_be, one_of, validated

MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 10_000_000
MAX_ARRAY_CHARACTERS = 500_000_000  # a JSON array is parsed whole
MAX_COLUMNS = 16_384  # as in Excel
MAX_WORKBOOK_BYTES = 2 * 2**30  # unpacked
MAX_TASK_ROWS = 5_000_000  # per file; a task is held in memory, a file to predict is not
MAX_CLASSES = 10_000
MAX_LABELS = 1_000  # of a multilabel task, which keeps a number for each in every row

SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".txt": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
TEXT_FORMATS = ("csv", "jsonl", "fasttext", "label_text")
UNREAD_SUFFIXES = {
    ".zip .tar .tgz .bz2 .xz .zst .7z .rar": "this is an archive. Unpack it, and name the table",
    ".xls .xlsb .xlsm .ods .numbers": "this kind of workbook is not read. Save it as .xlsx or CSV",
    ".arrow .feather .pkl .pickle .h5 .db .sqlite": "this is not read. Save it as Parquet or CSV",
    ".conll .conllu .iob .bio": "labels of single words are not supported, only those of texts",
}
FOLDERS_TO_CSV = (
    "import csv, pathlib, sys; files = sorted(pathlib.Path(sys.argv[1]).glob('*/*')); "
    "csv.writer(sys.stdout).writerows([('label', 'text')] + "
    "[(f.parent.name, f.read_text('utf-8')) for f in files if not f.name.startswith('.')])"
)
# The other options apply to every format.
ONLY_FOR_FORMATS = {
    "encoding": TEXT_FORMATS,
    "delimiter": ("csv",),
    "quoting": ("csv",),
    "header": ("csv", "xlsx", "label_text"),
    "sheet": ("xlsx",),
}

Position = Annotated[int, Field(strict=True, ge=1)]
TextEncoding = Annotated[
    str,
    must_be("an encoding such as cp1252 or utf-16", lambda x: io.TextIOWrapper(io.BytesIO(), x)),
]
Delimiter = Annotated[str, Field(pattern=r'^(tab|[^"\r\n])$'), must_be('one character, or "tab"')]
Header = Annotated[StrictBool | Position, must_be("true, false or the number of the header's line")]


class Options(Declared):
    """How to read a file. An option that is None is worked out, unless the file is ambiguous."""

    format: Annotated[str, one_of(dict.fromkeys([*SUFFIXES.values(), *TEXT_FORMATS]))] | None = None
    encoding: TextEncoding | None = None
    delimiter: Delimiter | None = None
    quoting: Literal["csv", "none"] | None = None
    header: Header | None = None
    sheet: Annotated[str, must_be("a sheet's name, in quotes if it is a number")] | None = None
    decimal: Literal[".", ","] | None = None

    def format_of(self, path: Path) -> str:
        refuse_folder(path)
        suffix = unpacked(path).suffix.lower()
        name = self.format or SUFFIXES.get(suffix)
        if name is None:
            for suffixes, cause in UNREAD_SUFFIXES.items():
                if suffix in suffixes.split():
                    raise InputError(f"{path}: {cause}.")
            raise InputError(
                f"{path}: cannot read files of this type. Save it as one of "
                f"{', '.join(SUFFIXES)}, or, if it is one, {setting('format', 'csv')}."
            )
        if is_gzip(path) and name not in TEXT_FORMATS:
            raise InputError(f"{path}: only text is read through gzip. Unpack it.")
        return name


def refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise InputError(
            f"{path}: this is a folder, and a table is one file. If it has a folder of text files "
            f'for each class, this makes a table of them: python -c "{FOLDERS_TO_CSV}" '
            f"{shlex.quote(str(path))} > texts.csv"
        )


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def unpacked(path: Path) -> Path:
    """Return the path without its .gz suffix."""
    return path.with_suffix("") if is_gzip(path) else path


def check_options(given: Mapping[str, Any], paths: Iterable[Path]) -> Options:
    """Return the options, or refuse one that would have no effect on any of `paths`."""
    options = validated(Options, given, "option")
    formats = {options.format_of(path) for path in paths}
    for key, suitable in ONLY_FOR_FORMATS.items():
        if getattr(options, key) is not None and formats.isdisjoint(suitable):
            names = " and ".join(sorted(formats))
            raise InputError(f"{key} has no effect on {names} files. Remove it.")
    return options


def setting(option: str, value: str) -> str:
    """Return the advice to set an option, both in a spec and on the command line."""
    return f"set `{option}: {value}` in the task (or pass --{option} {value})"
