"""One table as a float, for `\\input` in a paper with one column or two."""

import re

from orchestrator.reports.document import PageCell, PageTable, column_widths, entries
from orchestrator.reports.formats.latex import GLYPH, cell, escape

COLUMN_CHARACTERS = 54  # of the table's font, across one column of two
MARKS = re.compile(r"( [▲▼≈†])+$")
SPREAD = re.compile(r" (?=[\[±])")
TEMPLATE = r"""%% Needs \usepackage{booktabs, graphicx}. It shrinks if it is wider than its place.
%(macros)s\begin{%(float)s}[t]
\centering
\caption{%(caption)s}
\label{tab:%(label)s}
\smallskip\small\setlength{\tabcolsep}{4pt}
\sbox0{\begin{tabular}{@{}%(columns)s@{}}
\toprule
%(rows)s
\bottomrule
\end{tabular}}
\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi
\end{%(float)s}
"""


def render(table: PageTable, name: str) -> str:
    """A table that is too wide for one column of two spans the page."""
    lines = [" & ".join(map(escape, table.headers)) + r" \\"]
    for rows in filter(None, (table.rows, table.footer)):
        lines.append(r"\midrule")
        lines += [" & ".join(map(entry, entries(row), table.kinds)) + r" \\" for row in rows]
    parts = {
        "float": "table*" if sum(column_widths(table, padding=1)) > COLUMN_CHARACTERS else "table",
        "caption": escape(table.note),
        "label": re.sub("[^A-Za-z0-9]+", "-", name),
        "columns": "".join("c" if kind == "c" else "l" for kind in table.kinds),
        "rows": "\n".join(lines),
    }
    return TEMPLATE % (parts | {"macros": GLYPH * (r"\beakerglyph" in "".join(parts.values()))})


def entry(shown: PageCell, kind: str) -> str:
    """A score's spread is in smaller type, and its marks are raised."""
    if kind != "d":
        return cell(shown, kind)
    numbers = MARKS.sub("", shown.text)
    marks = escape(shown.text[len(numbers) :]).replace("$", "").replace(" ", "")
    mean, *spread = SPREAD.split(numbers)
    text = cell(PageCell(mean, shown.bold), kind)
    text += "".join(rf"\,{{\scriptsize {cell(PageCell(each), kind)}}}" for each in spread)
    return text + (f"$^{{{marks}}}$" if marks else "")
