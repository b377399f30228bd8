"""A report before it has a format. Every string is plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass

SIGNATURE = "Beaker Sweeps"  # in each image's metadata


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
    kinds: str  # a letter per column: n for a name, d digits, c centred, t text that may wrap
    rows: Sequence[Sequence[str | PageCell]]
    note: str = ""  # stands above the table
    footer: Sequence[Sequence[str | PageCell]] = ()  # rows below a rule


@dataclass(frozen=True)
class Images:
    png: bytes
    pdf: bytes
    narrow: bytes  # a PNG of half the width, for a phone


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    images: Images


@dataclass(frozen=True)
class Link:
    """A link to another file of the report."""

    file: str
    text: str


Block = Heading | Paragraph | Notice | Bullets | Code | PageTable | Figure | Link
Plots = dict[tuple[str, str], list[Figure]]  # by group, or "", and place on the page


def entries(row: Sequence[str | PageCell]) -> list[PageCell]:
    return [PageCell(entry) if isinstance(entry, str) else entry for entry in row]


def column_widths(table: PageTable, padding: int) -> list[int]:
    """Return each column's width in characters."""
    columns = zip(*map(entries, [table.headers, *table.rows, *table.footer]), strict=True)
    return [max(len(entry.text) for entry in column) + padding for column in columns]


def section(title: str, blocks: Sequence[Block], level: int = 2) -> list[Block]:
    """Put a heading above the blocks, unless there are none."""
    return [Heading(title, level), *blocks] if blocks else []
