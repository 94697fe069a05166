import re
import shutil
import subprocess

import pandas as pd
import pytest

from leaksim.report.blocks import Table
from leaksim.report.latex import format_latex_files
from leaksim.report.table_layout import lay_out_table
from tests.report.markup import MARKUP_NAME


def test_latex_table_escapes_caption_headers_and_cells():
    table = Table("table", "a\n\\input{x}", pd.DataFrame({"β_1": ["[" + MARKUP_NAME + "~^"]}))
    caption, _, _, _, header, _, row, *_ = format_latex_files(table)["table.tex"].splitlines()
    assert caption.startswith("% a ")
    assert header == r"$\beta$\_1 \\"
    row = re.sub(r"\\begin\{tabular\}\[t\]\{@\{\}l@\{\}\}|\\end\{tabular\}|\\\\", "", row)  # line breaks in the cell
    row_without_escapes = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\\\\$", "", row)
    assert not re.search(r"[<>$%&_#~^\\]", row_without_escapes)
    assert not row.startswith("[")


def create_large_table():
    rows = [
        [f"{'  ' * (row % 2)}metric {row}", *(f"{row}.{column}\n[-{row}.00, {column}.99]" for column in range(12))]
        for row in range(70)
    ]
    return Table("large", "caption", pd.DataFrame(rows, columns=["", *(f"run {column}: k=1" for column in range(12))]))


def test_divided_table_keeps_each_cell_under_its_header_and_label():
    table = create_large_table()
    parts = lay_out_table(table).parts
    cells = [
        (" ".join(row[0]).strip(), " ".join(header), " ".join(cell))
        for _, (headers, *rows) in parts
        for row in rows
        for header, cell in zip(headers[1:], row[1:], strict=True)
    ]
    expected = [
        (label.strip(), header, text.replace("\n", " "))
        for header in table.cells.columns[1:]
        for label, text in zip(table.cells[""], table.cells[header], strict=True)
    ]
    assert len(parts) > 2
    assert sorted(cells) == sorted(expected)
    assert not any(rows[1][0][0].startswith(" ") for _, rows in parts)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_tables_compile_without_an_overfull_box(tmp_path):
    long_texts = ["W" * 300, "word " * 3000, "m/s³ β ≤ ∞ [*]", ""]
    tables = [
        create_large_table(),
        Table("long", "", pd.DataFrame(dict.fromkeys("abcdef", long_texts)), label_column_count=5),
        Table("empty", "", pd.DataFrame(columns=["setting", "A"])),
    ]
    text_by_name = {name: text for table in tables for name, text in format_latex_files(table).items()}
    assert {"large.tex", "large-part2.tex"} <= text_by_name.keys()
    body = "\n\\clearpage\n".join(
        rf"\begin{{table}}\caption{{c}}{text}\end{{table}}" if "-part" in name else text
        for name, text in text_by_name.items()
    )
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "tables.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "tables.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert not re.search("Overfull|Float too large", (tmp_path / "tables.log").read_text("latin-1"))
