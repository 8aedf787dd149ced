"""A table of results as HTML, Markdown, LaTeX or CSV. Users' text stays text in each."""

import csv
import dataclasses
import html
import io
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # these two would be read as options of the line break before them
    "*": "{*}",
}
_FORMULA = tuple("=+-@")  # a spreadsheet runs a cell that starts so


class Estimate(NamedTuple):
    """The ends of its interval are NaN if it has none."""

    value: float
    low: float
    high: float

    def describe(self, decimals: int | None = None) -> str:
        if decimals is None:
            size = max(abs(each) for each in self if not math.isnan(each))
            decimals = max(0, 2 - math.floor(math.log10(size))) if 0 < size < math.inf else 0
        value, low, high = (f"{each:.{decimals}f}" for each in self)
        return f"{value} ({'too few runs' if math.isnan(self.low) else f'{low} to {high}'})"


Cell = str | int | Estimate


@dataclasses.dataclass
class Table:
    header: list[str]
    rows: list[list[Cell]]
    decimals: int | None = None  # by default, enough for three digits

    def to_html(self) -> str:
        lines = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * len(self.rows), self._texts(), strict=True)
        )
        return "\n".join(["<table>", *(f"<tr>{line}</tr>" for line in lines), "</table>"])

    def to_markdown(self) -> str:
        head, *rest = (
            " | ".join(re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell) for cell in row)
            for row in self._texts()
        )
        rule = " | ".join(["---"] * len(self.header))
        return "".join(f"| {line} |\n" for line in (head, rule, *rest))

    def to_latex(self) -> str:
        """It needs the package booktabs."""
        head, *rest = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
            for row in self._texts()
        )
        opening = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        lines = opening, r"\toprule", head, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"
        return "\n".join(lines) + "\n"

    def to_csv(self) -> str:
        """An estimate takes three columns, with all their digits."""
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        names: list[Cell] = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            names += [name, f"{name} low", f"{name} high"] if isinstance(cell, Estimate) else [name]
        for row in [names, *self.rows]:
            writer.writerow(field for cell in row for field in _fields(cell))
        return text.getvalue()

    def _texts(self) -> Iterator[list[str]]:
        for row in [list[Cell](self.header), *self.rows]:
            yield [self._text(cell) for cell in row]

    def _text(self, cell: Cell) -> str:
        if isinstance(cell, Estimate):
            return cell.describe(self.decimals)
        return " ".join(cell.splitlines()) if isinstance(cell, str) else f"{cell:,}"


def _fields(cell: Cell) -> list[object]:
    if isinstance(cell, Estimate):
        return ["" if math.isnan(each) else float(each) for each in cell]
    if isinstance(cell, str):
        cell = " ".join(cell.splitlines())
        return [f"'{cell}" if cell.lstrip().startswith(_FORMULA) else cell]
    return [cell]
