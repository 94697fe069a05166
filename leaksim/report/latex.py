"""LaTeX output for report tables."""

from leaksim.report.blocks import Table
from leaksim.report.table_layout import COLUMN_GAP_PT, PAGE_HEIGHT_PT, Cell, TableLayout, lay_out_table

_MATH_SYMBOLS = {
    "β": r"\beta",
    "×": r"\times",
    "±": r"\pm",
    "−": "-",
    "∞": r"\infty",
    "²": "^2",
    "³": "^3",
    "λ": r"\lambda",
    "≤": r"\le",
    "≥": r"\ge",
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {chr(control_code): " " for control_code in range(32)}
    | {character: f"${command}$" for character, command in _MATH_SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "…": r"\ldots{}",
        "–": "--",
    }
)


def _format_cell(cell: Cell, alignment: str, anchor: str) -> str:
    """Escape the lines of `cell`, and stack them with the column's `alignment` and the vertical `anchor`."""
    lines = [(r"\quad " if line.startswith(" ") else "") + line.lstrip(" ").translate(_LATEX_ESCAPES) for line in cell]
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _format_tabular(rows: list[list[Cell]], alignments: list[str]) -> str:
    header_line, *body_lines = (
        " & ".join(
            _format_cell(cell, alignment, "t" if index else "b")
            for cell, alignment in zip(row, alignments, strict=True)
        )
        + r" \\"
        for index, row in enumerate(rows)
    )
    begin_line = rf"\noindent\begin{{tabular}}{{@{{}}{''.join(alignments)}@{{}}}}"
    return "\n".join([begin_line, r"\toprule", header_line, r"\midrule", *body_lines, r"\bottomrule", r"\end{tabular}"])


def _format_layout(table: Table, layout: TableLayout) -> str:
    tabulars = [
        _format_tabular(part.rows, ["l" if index < table.label_column_count else "r" for index in part.column_indices])
        for part in layout.parts
    ]
    latex_lines = [
        f"% {table.caption.translate(_LATEX_ESCAPES)}",
        rf"\begingroup\fontsize{{{layout.font.size_pt}}}{{{layout.font.line_height_pt}}}\selectfont"
        rf"\frenchspacing\setlength{{\tabcolsep}}{{{COLUMN_GAP_PT / 2:g}pt}}%",
        "\n\\par\\medskip\n".join(tabulars) + "%",
        r"\endgroup",
    ]
    return "\n".join(latex_lines) + "\n"


def format_latex_files(table: Table) -> dict[str, str]:
    """Return the LaTeX files of `table` by name, with all text escaped. They require the booktabs package.

    `NAME.tex` holds all of it, as `tabular` environments that each fit a page. If together they do not, each is also
    in its own file `NAME-partN.tex`, which fits a float.
    """
    layout = lay_out_table(table)
    layout_by_stem = {table.file_stem: layout}
    if layout.height_pt > PAGE_HEIGHT_PT:
        for number, part in enumerate(layout.parts, start=1):
            layout_by_stem[f"{table.file_stem}-part{number}"] = TableLayout(layout.font, [part])
    return {f"{stem}.tex": _format_layout(table, file_layout) for stem, file_layout in layout_by_stem.items()}
