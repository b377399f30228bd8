"""The flags that say how to read a data file, which `init`, `predict` and `compare` share."""

from typing import Annotated

from typer import Option

PANEL = "If the file could be read in more than one way"

Text = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN", help="The text's column: a name, or a position from 1. Twice for pairs"
    ),
]
Label = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The label's column. Repeat it for a 0/1 column per label"),
]
Format = Annotated[
    str | None,
    Option(help="csv, jsonl, parquet, xlsx, fasttext, label_text", rich_help_panel=PANEL),
]
Encoding = Annotated[str | None, Option(help="Such as cp1252 or utf-16", rich_help_panel=PANEL)]
Delimiter = Annotated[str | None, Option(help="One character, or tab", rich_help_panel=PANEL)]
Quoting = Annotated[str | None, Option(help="csv or none", rich_help_panel=PANEL)]
Header = Annotated[
    str | None, Option(help="true, false, or the header's line", rich_help_panel=PANEL)
]
Sheet = Annotated[str | None, Option(help="The name of a workbook's sheet", rich_help_panel=PANEL)]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=PANEL)]


def column(word: str) -> str | int:
    """Return a column's position if the word is a number, or else its name."""
    return int(word) if word.isdecimal() else word


def header(word: str | None) -> object:
    """Return what --header says: true, false or the number of a line."""
    return word and {"true": True, "false": False}.get(word.lower(), column(word))
