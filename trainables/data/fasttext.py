"""fastText's format: one text on each line, with each label as a word such as __label__spam."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainables.data.cells import Record, clean, text_lines

COLUMNS = ["label", "text"]
LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
START = re.compile(r"__label__[^\s,;]+[ \t]")


def is_fasttext(path: Path, encoding: str | None) -> bool:
    return bool(START.match(next(filter(str.strip, text_lines(path, encoding)), "")))


def fasttext_records(path: Path, encoding: str | None) -> Iterator[Record]:
    for line, text in enumerate(text_lines(path, encoding), 1):
        if text.strip():
            yield Record(line, [clean(",".join(LABEL.findall(text))), clean(LABEL.sub("", text))])
