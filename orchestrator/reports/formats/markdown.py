"""Markdown with GitHub's tables."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from orchestrator.reports.document import (
    Block,
    Bullets,
    Code,
    Figure,
    Heading,
    Link,
    Notice,
    PageCell,
    PageTable,
    Paragraph,
    entries,
)
from orchestrator.wording import one_line

# The file is also read as it is, so what cannot be markup stays bare: first_last, [0.4, 0.5].
MARKUP = re.compile(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")
ENTITIES = {r"&(?=\\?#|\w+;)": "&amp;", r"<(?![\d ])": "&lt;", ">": "&gt;"}
LIST_MARK = re.compile(r"^(\d*)([-+]|(?<=\d)[.)](?= |$))")


def render(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(block_text, blocks)) + "\n"


def block_text(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Paragraph(text):
            return paragraph(text)
        case Notice(text):
            return f"> **Note.** {escape(text)}"
        case Bullets(items):
            return "\n".join(
                f"- **{escape(label)}:** {escape(text)}" if label else f"- {paragraph(text)}"
                for label, text in items
            )
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{text}\n{fence}"
        case PageTable():
            return table(block)
        case Link(file, text):
            return f"[{file}]({file}): {escape(text)}"
        case Figure(name, caption):
            return f"![{name}](plots/{name}.png)\n\n{paragraph(caption)}"


def table(block: PageTable) -> str:
    rows = [[cell(entry) for entry in entries(row)] for row in [*block.rows, *block.footer]]
    lines = [
        [escape(header) for header in block.headers],
        [":-:" if kind == "c" else "---" for kind in block.kinds],
        *rows,
    ]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{paragraph(block.note)}\n\n{text}" if block.note else text


def cell(entry: PageCell) -> str:
    text = escape(entry.text)
    if entry.url:
        label = re.sub(r"\\.|([\[\]])", lambda m: f"\\{m[1]}" if m[1] else m[0], text)
        text = f"[{label}]({quote(entry.url, safe=':/?#=&%+,')})"
    return f"**{text}**" if entry.bold else text


def paragraph(text: str) -> str:
    return LIST_MARK.sub(r"\1\\\2", escape(text))


def escape(text: str) -> str:
    text = MARKUP.sub(r"\\\g<0>", one_line(text).strip())
    for pattern, entity in ENTITIES.items():
        text = re.sub(pattern, entity, text)
    return text
