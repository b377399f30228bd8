"""A report before it has a format. Every string is plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[tuple[str, str]]  # a label, which may be empty, and its text


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class PageCell:
    text: str
    bold: bool = False
    url: str = ""


@dataclass(frozen=True)
class PageTable:
    headers: Sequence[str]
    kinds: str  # a letter per column: n for a name, d for digits, t for text that may wrap
    rows: Sequence[Sequence[str | PageCell]]
    note: str = ""  # stands above the table
    footer: Sequence[Sequence[str | PageCell]] = ()  # rows below a rule


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    png: bytes


Block = Heading | Paragraph | Notice | Bullets | Code | PageTable | Figure


def entries(row: Sequence[str | PageCell]) -> list[PageCell]:
    return [PageCell(entry) if isinstance(entry, str) else entry for entry in row]


def section(title: str, blocks: Sequence[Block], level: int = 2) -> list[Block]:
    """Nothing, if there is nothing to put under the title."""
    return [Heading(title, level), *blocks] if blocks else []
