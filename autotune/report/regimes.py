"""Which configuration wins where: a letter for each configuration, a colour for each algorithm."""

from collections import Counter
from string import ascii_uppercase

from autotune.core.config import Config
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.report.grid import Grid
from autotune.report.swatch import SYMBOLS, Swatch, mark_legend, marked, symbol_legend
from autotune.report.view.summary import Summary

# Paul Tol's "light" scheme, made for labelled cells and colour-blind readers.
_COLOURS = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00")
_UNKNOWN = (Outcome.FAILED, Outcome.NOT_MEASURED)


class Regimes:
    """One collective's winners, the most widespread first."""

    def __init__(self, grid: Grid, basis: Basis) -> None:
        self._basis = basis
        wins = Counter(r.config for r in grid.results if r.config and r.outcome not in _UNKNOWN)
        families: dict[object, list[Config]] = {}
        for config, _ in wins.most_common():
            families.setdefault(config.get("algorithm", config), []).append(config)
        self.winners: dict[Config, Swatch] = {}
        for index, family in enumerate(families.values()):
            for config in family:
                self.winners[config] = Swatch(
                    text=_letters(len(self.winners)), fill=_COLOURS[index % len(_COLOURS)]
                )

    def swatch(self, result: CellResult) -> Swatch:
        if result.outcome in _UNKNOWN:
            return SYMBOLS[result.outcome]
        if result.config not in self.winners:
            return SYMBOLS[Outcome.DEFAULT_KEPT]
        return marked(self.winners[result.config], result.basis(self._basis))


def regime_legend(summary: Summary, all_grids: list[Grid]) -> list[tuple[Swatch, str]]:
    results = [result for grid in all_grids for result in grid.results]
    return [
        *mark_legend([result for result in results if result.config], summary.basis),
        (SYMBOLS[Outcome.DEFAULT_KEPT], "the library's own choice"),
        *symbol_legend([result for result in results if result.outcome in _UNKNOWN]),
    ]


def _letters(index: int) -> str:
    """A to Z, then AA, AB and so on."""
    rest, last = divmod(index, len(ascii_uppercase))
    return (_letters(rest - 1) if rest else "") + ascii_uppercase[last]
