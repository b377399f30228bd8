from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.reports.document import Bullets, Code, Heading, PageCell, PageTable, Paragraph
from orchestrator.reports.formats import html, markdown

PIECES = [*"\\`*_|~$#[]()<>&!-+=:.;\"' a1é", "<script>", "&amp;", "&#35;", "1. ", "](", "<a@b.c>"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)


class Page(HTMLParser):
    """The elements of a page, each with the text directly inside it."""

    def __init__(self, source):
        super().__init__()
        self.elements = []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, ""])

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][1] = (self.elements[-1][1] + data).strip("\n")


def blocks(text):
    table = PageTable([text, "x"], "nt", [[PageCell(text, url="http://127.0.0.1/#/a b(c)"), text]])
    return [Heading(text), Paragraph(text), Bullets([("", text)]), table, Code(text)]


def assert_only_the_text_differs(to_html, text):
    plain = Page(to_html(blocks("WORD"))).elements
    expected = [(tag, inside.replace("WORD", text).strip()) for tag, inside in plain]
    assert [
        (tag, inside.strip()) for tag, inside in Page(to_html(blocks(text))).elements
    ] == expected


@settings(max_examples=400)
@given(texts)
@example("[x](javascript:alert(1))")
@example("[x]: y")
@example("a\\|b")
@example("1.")
@example("---")
def test_any_text_stays_text_in_markdown(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    assert_only_the_text_differs(lambda page: parser.render(markdown.render(page)), text)


@given(texts)
def test_any_text_stays_text_in_html(text):
    assert_only_the_text_differs(lambda page: html.render(page).partition("<body>")[2], text)


def test_markdown_leaves_harmless_text_as_it_is():
    assert markdown.escape("first_last 0.46 [-0.43, 0.49] <0.001") == (
        "first_last 0.46 [-0.43, 0.49] <0.001"
    )
