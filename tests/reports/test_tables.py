import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from steadygrad.reports.tables import Table, format_cell

HOSTILE = ["<b>", "$x$", "=1+1", "[red]x[/red]", "a|b", "*a* _b_ `c`", ":smile:", "&amp;", "a\\|b"]


def printed(table, width=80):
    text = io.StringIO()
    Console(file=text, width=width).print(table)
    return text.getvalue()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1_000_000, "1,000,000"),
        (475.23, "475.2"),
        (-0.06123, "-0.0612"),
        (3.1e-7, "3.1e-07"),
        (999.99, "1,000"),
        (-0.0, "0"),
        (None, "-"),
        ("a\x1b[2Jb\n", r"a\x1b[2Jb\n"),
    ],
)
def test_cells_are_formatted_for_people(value, text):
    assert format_cell(value) == text


@pytest.mark.parametrize("label", HOSTILE)
def test_a_label_stays_text_in_the_terminal_and_markdown(label):
    table = Table(["name", "n"], [[label, 1]], title=label, notes=[label])
    assert printed(table).count(label) == str(table).count(label) == 3
    tokens = MarkdownIt().enable("table").parse(table.markdown())
    inlines = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert inlines.count([("text", label)]) == 3


def test_html_escapes_every_part():
    page = Table(["<b>"], [["<b>"]], title="<b>", notes=["<b>"]).html()
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") == 4


def test_csv_disarms_formulas_and_keeps_numbers_exact():
    text = Table(["name", "x", "y"], [["=1+1", -1 / 3, None], ["a,b", 10**6, 0.5]]).csv()
    assert list(csv.reader(io.StringIO(text)))[1:] == [
        ["'=1+1", repr(-1 / 3), ""],
        ["a,b", "1000000", "0.5"],
    ]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 60), st.integers(1, 12))
def test_labels_and_numbers_are_whole_at_80_columns(length, columns):
    label, numbers = "x" * length, [1_000_000 + i for i in range(columns)]
    text = printed(Table(["name", *["steps"] * columns], [[label, *numbers]]))
    assert label in text
    assert all(f"{number:,}" in text for number in numbers)
    assert max(map(len, text.splitlines())) <= 80


def test_a_label_wider_than_the_terminal_is_folded_not_cut():
    text = printed(Table(["name", "n"], [["x" * 200, 123]]))
    assert text.count("x") == 200
    assert "123" in text
