"""One HTML file that holds its plots and loads nothing."""

import base64
import re
from collections.abc import Sequence
from html import escape as escape_html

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
    column_widths,
    entries,
)
from orchestrator.wording import MINUS, one_line

HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 70rem; margin: 2rem auto; padding: 0 1.5rem; }
h1 ~ h1 { margin-top: 4rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd; }
h3 { margin-top: 2rem; }
p, li, figcaption { max-width: 52rem; overflow-wrap: anywhere; }
li { margin: .3rem 0; }
a { color: #0060a0; }
.notice { background: #fff6dd; border-left: 4px solid #e69f00; padding: .5rem 1rem; }
.note, figcaption { color: #555; font-size: .9rem; }
/* A shadow marks the edge past which a table scrolls, and its first column stays in view. */
.table { overflow-x: auto; margin-bottom: 1.5rem;
         background: linear-gradient(to left, #fff 2rem, #fff0) right / 3rem 100% no-repeat local,
                     linear-gradient(to left, #0005, #fff0) right / 1rem 100% no-repeat; }
tr > :first-child { position: sticky; left: 0; background: #fff; }
table { border-collapse: collapse; border-block: 2px solid; font-size: .9rem; }
thead, tbody { border-bottom: 1px solid; }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top; }
th { vertical-align: bottom; }
tbody tr:hover > td { background: #f3f3f3; }
tfoot { color: #555; }
td.d { white-space: nowrap; font-variant-numeric: tabular-nums; }
figure { margin: 1.5rem 0; }
img { width: 100%; max-width: 56rem; }
pre { background: #f3f3f3; padding: .7rem 1rem; white-space: pre-wrap; overflow-wrap: anywhere; }
/* On a phone, each row of a wide table becomes a list of its cells, with their headers. */
@media (max-width: 40rem) {
  body { margin: 1rem auto; padding: 0 .8rem; }
  h1, h2, h3, h4, td, th { overflow-wrap: anywhere; }
  img { max-width: 26rem; }
  ul { padding-left: 1.2rem; }
  th, td { padding: .25rem .4rem; }
  .wide thead, .wide td:empty { display: none; }
  .wide table, .wide tbody, .wide tfoot, .wide tr { display: block; }
  .wide tr { padding: .4rem 0; border-bottom: 1px solid #ddd; }
  .wide td { display: grid; grid-template-columns: 38% 1fr; gap: .5rem; padding: .05rem 0;
             white-space: normal; }
  .wide td::before { content: attr(data-header); color: #555; font-weight: normal; }
  .wide td:first-child { font-weight: 600; }
}
</style>
"""
PHONE_CHARACTERS = 44  # of a table's font, across a screen of 390 pixels


def render(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    body = "\n".join(map(block_text, blocks))
    return f"{HEAD}<title>{escape(title)}</title>\n<body>\n{body}\n</body>\n</html>\n"


def block_text(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{escape(text)}</p>"
        case Notice(text):
            return f'<p class="notice">{escape(text)}</p>'
        case Bullets(items):
            lines = [
                f"<li><b>{escape(label)}:</b> {escape(text)}" if label else f"<li>{escape(text)}"
                for label, text in items
            ]
            return "\n".join(["<ul>", *lines, "</ul>"])
        case Code(text):
            return f"<pre>{escape_html(text)}</pre>"
        case PageTable():
            return table(block)
        case Link(file, text):
            return f'<p><a href="{file}">{file}</a>: {escape(text)}</p>'
        case Figure(name, caption, images):
            image = (
                f'<picture><source media="(max-width: 40rem)" srcset="{data_uri(images.narrow)}">'
                f'<img alt="{name}" src="{data_uri(images.png)}"></picture>'
            )
            return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def table(block: PageTable) -> str:
    note = f'<p class="note">{escape(block.note)}</p>' if block.note else ""
    head = "".join(f"<th>{escape(header)}</th>" for header in block.headers)
    body, foot = (
        "\n".join(
            f"<tr>{''.join(map(cell, entries(row), block.kinds, block.headers))}</tr>"
            for row in rows
        )
        for rows in (block.rows, block.footer)
    )
    parts = f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody><tfoot>{foot}</tfoot>"
    wide = " wide" if sum(column_widths(block, padding=2)) > PHONE_CHARACTERS else ""
    return f'{note}<div class="table{wide}"><table>{parts}</table></div>'


def cell(entry: PageCell, kind: str, header: str) -> str:
    text = escape(re.sub(MINUS, "−", entry.text) if kind == "d" else entry.text)
    if entry.url:
        text = f'<a href="{escape(entry.url)}">{text}</a>'
    text = f"<b>{text}</b>" if entry.bold else text
    return f'<td class="{kind}" data-header="{escape(header)}">{text}</td>'


def escape(text: str) -> str:
    return escape_html(one_line(text))
