"""Formats with one text on each line, and its labels on that line as words.

`fasttext` marks each label, as in `__label__spam`. In `label_text`, the first word is the label.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from trainables.data.cells import Record, clean, text_lines
from trainables.data.delimited import DELIMITERS, HEAD_LINES

FASTTEXT_COLUMNS = ["label", "text"]
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
FASTTEXT_START = re.compile(r"__label__[^\s,;]+[ \t]")


def is_fasttext(path: Path, encoding: str | None) -> bool:
    return bool(FASTTEXT_START.match(next(filter(str.strip, text_lines(path, encoding)), "")))


def fasttext_records(path: Path, encoding: str | None) -> Iterator[Record]:
    for line, text in enumerate(text_lines(path, encoding), 1):
        if text.strip():
            labels = ",".join(FASTTEXT_LABEL.findall(text))
            yield Record(line, [clean(labels), clean(FASTTEXT_LABEL.sub("", text))])


def label_text_records(path: Path, encoding: str | None) -> Iterator[Record]:
    for line, text in enumerate(text_lines(path, encoding), 1):
        if words := text.split(maxsplit=1):
            yield Record(line, [clean(words[0]), clean("".join(words[1:]))])


def leading_labels(path: Path, encoding: str | None) -> list[str]:
    """Return the first words of the first lines if they recur as labels do, or else nothing.

    A file in which nearly every line has one delimiter is a table, whatever its first words.
    """
    head = list(islice(filter(str.strip, text_lines(path, encoding)), HEAD_LINES))
    words = list(dict.fromkeys(line.split()[0] for line in head))
    is_table = any(sum(mark in line for line in head) >= 0.9 * len(head) for mark in DELIMITERS)
    have_texts = sum(len(line.split()) > 1 for line in head) >= 0.9 * len(head)
    return words if have_texts and not is_table and 4 * len(words) <= len(head) else []
