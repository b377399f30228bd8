"""A whole LaTeX document. Each table is a plain booktabs tabular."""

import re
import unicodedata
from collections.abc import Sequence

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
from orchestrator.wording import MINUS, one_line, shortened

PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[a4paper, margin=2cm]{geometry}
\usepackage{amssymb, array, booktabs, graphicx, iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\raggedbottom
\sloppy
% Shrinks a table that is wider than the page.
\newsavebox{\fitted}
\newcommand{\fit}[1]{\sbox{\fitted}{\small #1}%
  \ifdim\wd\fitted>\linewidth\resizebox{\linewidth}{!}{\usebox{\fitted}}\else\usebox{\fitted}\fi}
"""
# pdfLaTeX stops at a character that its fonts lack, so that one is printed as its code point.
GLYPH = r"""\providecommand{\beakerglyph}[2]{\ifdefined\Umathcode #1\else
  \ifcsname u8:\detokenize{#1}\endcsname{\fontencoding{T1}\selectfont #1}\else{[U+#2]}\fi\fi}
"""
# By LaTeX's names, which are Unicode's but for "lamda".
GREEK = {
    letter: (str.title if letter.isupper() else str.lower)(
        unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    )
    for letter in "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ"
}
# All are LaTeX's own, so that table.tex needs no package for them.
SYMBOLS = GREEK | {
    "▲": "bigtriangleup",
    "▼": "bigtriangledown",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "rightarrow",
    "≈": "approx",
    "≤": "leq",
    "≥": "geq",
    "±": "pm",
    "×": "times",
    "✗": "times",
    "†": "dagger",
}
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"$\\{name}$" for character, name in SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"{\`{}}",
        '"': r"\texttt{\char34}",
        "“": "``",
        "”": "''",
        "✓": r"\ifdefined\checkmark\checkmark\else$\surd$\fi{}",
    }
)
# At the start of a row or an item, [ and * would be read as part of the command before it.
OPTION = re.compile(r"^(?=\s*[\[*])")
LIGATURE = re.compile(r"([-,'])(?=\1)")
HEADINGS = {
    1: r"{\LARGE\bfseries %s\par}",
    2: r"\section*{%s}",
    3: r"\subsection*{%s}",
    4: r"\subsubsection*{%s}",
}
ROWS_PER_PAGE = 48
LONGEST_CELL = 300  # TeX cannot measure a box that is some metres wide
LINE_CHARACTERS = 115  # of the tables' font, across the page
CHARACTER_EM = 0.46


def render(blocks: Sequence[Block]) -> str:
    body = "\n\n".join(map(block_text, blocks))
    return f"{PREAMBLE}{GLYPH}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def block_text(block: Block) -> str:
    match block:
        case Heading(text, level):
            return HEADINGS[level] % escape(text)
        case Paragraph(text):
            return escape(text)
        case Notice(text):
            return rf"\textbf{{Note.}} {escape(text)}"
        case Bullets(items):
            lines = [
                rf"\item \textbf{{{escape(label)}:}} {escape(text)}"
                if label
                else rf"\item {escape(text)}"
                for label, text in items
            ]
            return "\n".join(
                [r"\begin{itemize}\setlength{\itemsep}{0pt}", *lines, r"\end{itemize}"]
            )
        case Code(text):
            straight = escape(text).replace("'", r"\textquotesingle{}")
            return rf"{{\raggedright\small\ttfamily {straight}\par}}"
        case PageTable():
            return table(block)
        case Link(file, text):
            return escape(f"{file}: {text}")
        case Figure(name, caption):
            size = r"width=\linewidth, height=0.85\textheight, keepaspectratio"
            image = rf"\includegraphics[{size}]{{plots/{name}.pdf}}"
            return unbroken(image, rf"{{\small {escape(caption)}}}")


def table(block: PageTable) -> str:
    """A table that is longer than a page continues in another."""
    lines = [row_text(row, block.kinds) for row in block.rows]
    if block.footer:
        lines += [r"\midrule", *(row_text(row, block.kinds) for row in block.footer)]
    top = [
        rf"\fit{{\begin{{tabular}}{{@{{}}{column_types(block)}@{{}}}}",
        r"\toprule",
        row_text(block.headers, "n" * len(block.kinds)),
        r"\midrule",
    ]
    pages = [
        "\n".join([*top, *lines[start : start + ROWS_PER_PAGE], r"\bottomrule", r"\end{tabular}}"])
        for start in range(0, len(lines), ROWS_PER_PAGE)
    ]
    note = [rf"{{\small {escape(block.note)}}}"] if block.note else []
    return "\n\n".join([unbroken(*note, *pages[:1]), *pages[1:]])


def column_types(block: PageTable) -> str:
    """Text columns wrap, in the room that the others leave."""
    widths = column_widths(block, padding=3)
    fixed = sum(width for width, kind in zip(widths, block.kinds, strict=True) if kind != "t")
    room = max((LINE_CHARACTERS - fixed) / max(block.kinds.count("t"), 1), 22)
    return "".join(
        rf">{{\raggedright\arraybackslash}}p{{{room * CHARACTER_EM:.0f}em}}"
        if kind == "t" and width > room
        else "l"
        for width, kind in zip(widths, block.kinds, strict=True)
    )


def unbroken(*parts: str) -> str:
    inside = "\\par\\smallskip\n".join(parts)
    return f"\\begin{{minipage}}{{\\linewidth}}\n{inside}\n\\end{{minipage}}\\medskip"


def row_text(row: Sequence[str | PageCell], kinds: str) -> str:
    return " & ".join(map(cell, entries(row), kinds)) + r" \\"


def cell(entry: PageCell, kind: str) -> str:
    text = escape(shortened(entry.text, LONGEST_CELL))
    if kind == "d":
        text = re.sub(MINUS, "$-$", text).replace("+", "$+$")
    return rf"\textbf{{{text}}}" if entry.bold else text


def escape(text: str) -> str:
    parts = LIGATURE.sub("\\1\0", one_line(text)).translate(ESCAPES)
    parts = re.sub(r"[^\0-\x7f]", lambda c: rf"\beakerglyph{{{c[0]}}}{{{ord(c[0]):04X}}}", parts)
    return OPTION.sub("{}", parts.replace("\0", "{}"))
