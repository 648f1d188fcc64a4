"""Every cell of a run in one table, with a cursor."""

from rich.text import Text
from textual.coordinate import Coordinate
from textual.widgets import DataTable

from autotune.core.text import printable
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.report.grid import OVERSUBSCRIBED_MARK, any_oversubscribed, grids
from autotune.report.swatch import MARKS, SYMBOLS, best_swatch, swatch, symbol_legend
from autotune.report.view.summary import Summary

_CURSOR = "▸"
_WIDTH = 6
_LEGEND_WIDTH = 78
_CHANGED = (Outcome.FASTER, Outcome.SLOWER)


def tile(result: CellResult, basis: Basis = Basis.MEASURED) -> Text:
    """Draw a cell's ratio: filled if confirmed, or else with a mark, which needs no colour."""
    if result.outcome is Outcome.UNCONFIRMED and result.ratio is None:
        return Text(MARKS[Basis.UNCONFIRMED], style="italic")
    look = swatch(result, basis)
    text = f"{look.text or '.'}{look.mark or ' '}"
    if result.outcome in _CHANGED:
        return Text(text, style=f"bold {look.ink} on {look.fill}")
    if result.outcome is Outcome.FAILED:
        return Text(text, style="bold reverse")
    return Text(text, style="dim" if result.outcome in SYMBOLS else "italic")


def _best_tile(result: CellResult, basis: Basis) -> Text:
    if not result.reason:
        return tile(result, basis)
    look = best_swatch(result, basis)
    return Text(look.text + look.mark, style="italic underline")


def legend(summary: Summary, shows_best: bool = False) -> Text:
    present = {result.outcome for result in summary.cells}
    replayed = MARKS[Basis.REPLAYED] if summary.basis is Basis.REPLAYED else ""
    confirmed = "confirmed in a replay" if replayed else "confirmed"
    symbols = [result for result in summary.cells if result.outcome in SYMBOLS]
    if not summary.compares:
        symbols = [result for result in symbols if not result.default_us]
    entries = [
        (f"0.80{replayed}", confirmed, not present.isdisjoint(_CHANGED)),
        ("0.80?", "best seen, NOT confirmed", Outcome.UNCONFIRMED in present),
        ("0.80?", "best seen: optimistic, NOT shipped", shows_best),
        ("0.80p", "predicted", Outcome.PREDICTED in present),
        *(
            (look.text or ".", meaning, True)
            for look, meaning in symbol_legend(symbols, summary.basis)
        ),
        (OVERSUBSCRIBED_MARK, "oversubscribed", any_oversubscribed(summary)),
    ]
    lines = [Text("Time / default's." if summary.compares else "The default's time in µs.")]
    for symbol, meaning, is_used in entries:
        entry = Text.assemble((f"({symbol})", "bold"), f" {meaning}")
        if is_used and len(lines[-1]) + 2 + len(entry) > _LEGEND_WIDTH:
            lines.append(entry)  # So that no symbol is separated from its meaning.
        elif is_used:
            lines[-1] += Text("  ") + entry
    return Text("\n").join(lines)


def _time_tile(result: CellResult, basis: Basis) -> Text:
    """Draw the default's time, for a run that compared nothing with it."""
    if not (time_us := result.default_us):
        return tile(result, basis)
    return Text(f"{time_us:.{1 if time_us < 100 else 0}f} ")


class Heatmap(DataTable[Text]):
    def __init__(self) -> None:
        super().__init__(
            fixed_columns=1,
            cell_padding=0,
            cursor_foreground_priority="renderable",
            cursor_background_priority="renderable",
        )
        self._results: dict[Coordinate, CellResult] = {}
        self._tiles: dict[Coordinate, Text] = {}
        self._shape: tuple[list[str], list[str]] = ([], [])
        self._tile_width = _WIDTH

    @property
    def chosen(self) -> CellResult | None:
        return self._results.get(self.cursor_coordinate)

    def show(self, summary: Summary, shows_best: bool = False) -> None:
        all_grids = grids(summary)
        sizes = {
            label: result.cell.bytes
            for grid in all_grids
            for label, result in zip(grid.columns, grid.rows[0].results, strict=True)
        }
        place = {label: n for n, label in enumerate(sorted(sizes, key=sizes.__getitem__), 1)}
        rows = [(grid, row) for grid in all_grids for row in grid.rows]
        self._results = {
            Coordinate(number, place[label]): result
            for number, (grid, row) in enumerate(rows)
            for label, result in zip(grid.columns, row.results, strict=True)
        }
        draw = _best_tile if shows_best else tile if summary.compares else _time_tile
        basis = summary.basis
        before, self._tiles = self._tiles, {at: draw(r, basis) for at, r in self._results.items()}
        headers = [label.replace(" ", "").removesuffix("iB") + " " for label in place]
        shape = (_row_labels(summary, [row.results[0] for _, row in rows]), headers)
        width = max(
            [_WIDTH, *(len(text) + 1 for text in (*headers, *map(str, self._tiles.values())))]
        )
        if (shape, width) != (self._shape, self._tile_width):
            self._shape, self._tile_width = shape, width
            self._rebuild()
            return
        for at, text in self._tiles.items():
            if at not in before or (text, text.style) != (before[at], before[at].style):
                self._redraw(at)

    def validate_cursor_coordinate(self, value: Coordinate) -> Coordinate:
        return super().validate_cursor_coordinate(Coordinate(value.row, max(value.column, 1)))

    def watch_cursor_coordinate(
        self, old_coordinate: Coordinate, new_coordinate: Coordinate
    ) -> None:
        super().watch_cursor_coordinate(old_coordinate, new_coordinate)
        self._redraw(old_coordinate)
        self._redraw(new_coordinate)

    def _rebuild(self) -> None:
        (corner, *labels), headers = self._shape
        cursor = self.cursor_coordinate
        self.clear(columns=True)
        self.add_column(Text(corner), width=len(corner))
        for header in headers:
            self.add_column(Text(header.rjust(self._tile_width)), width=self._tile_width)
        for row, label in enumerate(labels):
            places = (Coordinate(row, column + 1) for column in range(len(headers)))
            self.add_row(Text(label), *map(self._drawn, places))
        self.cursor_coordinate = cursor

    def _redraw(self, at: Coordinate) -> None:
        if at.column and self.is_valid_coordinate(at):
            self.update_cell_at(at, self._drawn(at))

    def _drawn(self, at: Coordinate) -> Text:
        text = self._tiles.get(at, Text())
        mark = _CURSOR if at == self.cursor_coordinate else ""
        return Text(f"{mark}{text.plain}".rjust(self._tile_width), style=text.style)


def _row_labels(summary: Summary, firsts: list[CellResult]) -> list[str]:
    """The heading, then each row's collective and scale, all equally wide."""
    has_nodes = any(result.cell.nodes > 1 for result in firsts)
    rows = [("", "nodes/ranks " if has_nodes else "ranks ")]
    for cell in (result.cell for result in firsts):
        mark = OVERSUBSCRIBED_MARK if summary.is_oversubscribed(cell.scale) else " "
        scale = f"{cell.nodes}/{cell.ranks}" if has_nodes else str(cell.ranks)
        rows.append((f"{printable(cell.collective)} ", scale + mark))
    width = max(len(name + scale) for name, scale in rows)
    return [name + scale.rjust(width - len(name)) for name, scale in rows]
