"""CSV as people and spreadsheets save it, and CSV that is safe to open in one."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.units import MAX_BYTES

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
# Text that would start a formula or a comment, or that looks guarded already, gets a "'".
_NEEDS_GUARD = re.compile(r"'*[-=+@#\t\r]")
_END = "\0"
_GROUPED = re.compile(r"\d{1,3}(?:([,. '\u00a0\u202f])\d{3})(?:\1\d{3})*")


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and line, for messages."""
    fields: dict[str, str]
    decimal_comma: bool
    """Whether the file's separator leaves room for `1,5` to mean one and a half."""

    def text(self, column: str) -> str:
        value = self.fields.get(column, "")
        return value[1:] if value[:1] == "'" and _NEEDS_GUARD.match(value) else value

    def whole(self, column: str, least: int = 1, most: int = MAX_BYTES) -> int:
        value = self.text(column)
        # Read as decimals, `4.000` would be whole too, so one group of zeros says nothing.
        if _GROUPED.fullmatch(value) and not re.fullmatch(r"\d+\.000", value):
            value = re.sub(r"\D", "", value)
        match = re.fullmatch(r"(\d{1,19})(?:[.,]0{1,2})?", value)
        if not match or int(match[1]) < least:
            raise self.error(column, f"a whole number of {least} or more, written in full")
        if int(match[1]) > most:
            raise self.error(column, f"at most {most}")
        return int(match[1])

    def positive(self, column: str) -> float:
        value = re.sub(r"(?<=\d)[ '\u00a0\u202f](?=\d{3}(?!\d))", "", self.text(column))
        if self.decimal_comma and re.fullmatch(
            r"(\d{1,3}(\.\d{3})+|\d+),\d+([eE][-+]?\d+)?", value
        ):
            value = value.replace(".", "").replace(",", ".")
        elif re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", value):
            value = value.replace(",", "")
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not 0 < number < math.inf:
            raise self.error(column, "a number above zero, such as 1234.5")
        return number

    def error(self, column: str, expected: str) -> InputError:
        return InputError(
            f'{self.place}: {column} is "{self.text(column)[:40]}". Make it {expected}.'
        )


def read_rows(text: str, path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The rows below the header, whatever the separator, letter case, titles and blank rows."""
    lines = text.split("\n")
    start, separator, columns = _find_header(lines, path, required)
    # An open quote would silently swallow every later row. It swallows the end mark too.
    body = [*(f"{line}\n" for line in lines[start + 1 :]), _END]
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    line_number = start + 2
    try:
        for values in reader:
            values = [value.strip() for value in values]
            place, line_number = f"{path}, line {line_number}", start + 2 + reader.line_num
            if values == [_END]:
                return
            if values and values[-1].endswith(_END):
                raise InputError(f"{place} opens a quote that is never closed. Close it.")
            if not any(values) or values[0].startswith("#") or _columns(values) == columns:
                continue
            if any(values[len(columns) :]):
                raise InputError(
                    f"{place} has more fields than the header. "
                    f'Put quotes around a field that contains "{separator}".'
                )
            yield Row(place, dict(zip(columns, values, strict=False)), separator != ",")
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check its quotes.") from None


def _columns(names: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", name.strip().lstrip("#").strip().lower()) for name in names]


def _find_header(
    lines: list[str], path: Path, required: Sequence[str]
) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            names = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            columns = _columns(names)
            absent = [name for name in required if name not in columns]
            if not absent:
                if repeated := [name for name in required if columns.count(name) > 1]:
                    raise InputError(f'{path} has two columns named "{repeated[0]}". Keep one.')
                return number, separator, columns
            missing = min(missing, absent, key=len)
    raise InputError(
        f"{path} has no column named {', '.join(missing)}. "
        f"Start it with a header such as: {','.join(required)}"
    )


def write_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can start a spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{value}" if isinstance(value, str) and _NEEDS_GUARD.match(value) else value
            for value in row
        )
    return buffer.getvalue()
