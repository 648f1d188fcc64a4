"""Read CSV as people and spreadsheets save it, and write CSV that is safe to open in one."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from autotune.core.errors import InputError
from autotune.core.units import MAX_BYTES, decimal_mark_of, number_readings

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
# Text that would start a formula or a comment, or that looks guarded already, gets a "'".
_NEEDS_GUARD = re.compile(r"'*[-=+@#\t\r]")
_END = "\0"
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class TableRow:
    place: str
    """The file and line, for messages."""
    fields: dict[str, str]
    decimal_mark: Callable[[str], str]
    """Decides what `1,234` and `1.234` mean in a column. Empty if the file does not show it."""

    def text(self, column: str) -> str:
        value = self.fields.get(column, "")
        return value[1:] if value[:1] == "'" and _NEEDS_GUARD.match(value) else value

    def whole(self, column: str, least: int = 1, most: int = MAX_BYTES) -> int:
        number = text = self.text(column)
        if not text.isdecimal():
            number = self._number(column, text, is_whole=True)
        if not 0 < len(number) < 20 or int(number) < least:
            raise self.error(column, f"a whole number of {least} or more, written in full")
        if int(number) > most:
            raise self.error(column, f"at most {most}")
        return int(number)

    def positive(self, column: str, unit: str = "") -> float:
        """The number in a field, before the `unit` that it ends with."""
        text = self.text(column).removesuffix(unit).strip()
        is_plain = text.replace(".", "", 1).isdecimal() and self.decimal_mark(column) == "."
        number = float(text if is_plain else self._number(column, text) or 0)
        if not 0 < number < math.inf:
            raise self.error(column, "a number above zero, such as 1234.5")
        return number

    def _number(self, column: str, text: str, is_whole: bool = False) -> str:
        found = number_readings(text).items()
        readings = {mark: number for mark, number in found if number.isdecimal() or not is_whole}
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), "")
        small, large = sorted(readings.values(), key=float)
        meant = readings.get(self.decimal_mark(column))
        # Few people write a count of 4 as 4.000, so that is in doubt under either decimal mark.
        if meant and not (is_whole and meant == small):
            return meant
        clear = small if small.isdecimal() else f"{float(small):.4f}"
        raise self.error(column, f"{large} or {clear}, since it could mean either")

    def parsed(self, parse: Callable[[str], _T], text: str) -> _T:
        """Parse some of the row's text, and add the row's place to any error."""
        try:
            return parse(text)
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None

    def error(self, column: str, expected: str) -> InputError:
        shown = self.text(column)[:40]
        return InputError(f'{self.place}: {column} is "{shown}". Make it {expected}.')


def read_rows(text: str, path: Path, required: Sequence[str]) -> Iterator[TableRow]:
    """The rows below the header, whatever the separator, letter case, titles and blank rows."""
    lines = text.split("\n")
    start, separator, columns = _find_header(lines, required)
    if missing := ", ".join(name for name in required if name not in columns):
        remedy = f"Start it with a header such as: {','.join(required)}"
        raise InputError(f"{path} has no column named {missing}. {remedy}")
    if repeated := [name for name in required if columns.count(name) > 1]:
        raise InputError(f'{path} has two columns named "{repeated[0]}". Keep one.')
    # An open quote would silently swallow every later row. It swallows the end mark too.
    body = [*(f"{line}\n" for line in lines[start + 1 :]), _END]
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    line_number, rows = start + 2, {}
    try:
        for values in reader:
            values = [value.strip() for value in values]
            place, line_number = f"{path}, line {line_number}", start + 2 + reader.line_num
            if values == [_END]:
                break
            if values and values[-1].endswith(_END):
                raise InputError(f"{place} opens a quote that is never closed. Close it.")
            if not any(values) or values[0].startswith("#") or _columns(values) == columns:
                continue
            if any(values[len(columns) :]):
                remedy = f'Put quotes around a field that contains "{separator}".'
                raise InputError(f"{place} has more fields than the header. {remedy}")
            rows[place] = dict(zip(columns, values, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check its quotes.") from None

    @cache
    def decimal_mark(column: str) -> str:
        texts = (row.get(column, "") for row in rows.values())
        return decimal_mark_of(texts, usual="." if separator == "," else "")

    return (TableRow(place, fields, decimal_mark) for place, fields in rows.items())


def _columns(names: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", name.strip().lstrip("#").strip().lower()) for name in names]


def _find_header(lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number, separator and columns of the first line with most of the required names."""
    candidates = (
        (number, separator, _columns(names))
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES])
        for separator in _SEPARATORS
        for names in csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True)
    )
    return max(candidates, key=lambda header: sum(name in header[2] for name in required))


def write_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write CSV in which no text can start a spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{value}" if isinstance(value, str) and _NEEDS_GUARD.match(value) else value
            for value in row
        )
    return buffer.getvalue()
