"""What runs where: the default's map beside the profile's, with one colour for each algorithm."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import NamedTuple

from autotune.core.choices import choice_details, choice_name, regime
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.evidence.ranges import SizeGrid
from autotune.profile.bridges import all_rules
from autotune.report.grid import Grid
from autotune.report.plot import Drawing
from autotune.report.regions import region_map
from autotune.report.swatch import SYMBOLS, WHITE, Swatch, along
from autotune.report.tiles import PANEL_WIDTH, region_chart, tile_width
from autotune.report.view.summary import Summary

# Paul Tol's "light" scheme, made for labelled cells and colour-blind readers.
_LIGHT = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00")
_PALEST, _LONE_WIDTH = 0.6, 940
UNKNOWN = (Outcome.FAILED, Outcome.NOT_MEASURED)
_KEPT = replace(SYMBOLS[Outcome.DEFAULT_KEPT], text="", caption=("default",))


class RegimePanel(NamedTuple):
    grid: Grid
    maps: dict[str, Drawing]
    """By whose choices it shows. The default's comes first, if the library reports them."""
    colours: dict[str, str]
    """By name."""


def regime_panels(summary: Summary, all_grids: list[Grid]) -> list[RegimePanel]:
    rules, width = all_rules(summary.profile) if summary.is_range else [], tile_width(all_grids)
    ours = "tuned" if summary.kind.tests_profile else "fastest logged, unconfirmed"
    hues = _hues(c for r in summary.cells for c in (r.default_choice, r.config) if c)
    panels = []
    for grid in all_grids:
        own = [rule for rule in rules if rule.collective == grid.collective]
        defaults = {r.cell: regime(r.default_choice) for r in grid.results if r.default_choice}
        chosen = [*(r.config for r in grid.results if r.config), *(rule.config for rule in own)]
        colours = _colours([*defaults.values(), *chosen], hues)
        maps = {}
        if summary.is_range:
            across = PANEL_WIDTH if defaults or all_grids[1:] else _LONE_WIDTH
            if defaults:
                regions = SizeGrid(result.cell for result in grid.results).rules(defaults)
                maps["default"] = region_map(summary, grid, own, colours, across, regions)
            maps[ours] = region_map(summary, grid, own, colours, across)
        else:
            if defaults:
                maps["default"] = region_chart(grid, partial(_default, colours=colours), width)
            if summary.compares:
                maps[ours] = region_chart(grid, partial(_ours, colours=colours), width)
        if colours:
            panels.append(RegimePanel(grid, maps, colours))
    return panels


def _hues(configs: Iterable[Config]) -> dict[object, str]:
    """One for each algorithm, the commonest first, as far as there are hues."""
    counts = Counter(_family(config) for config in configs)
    return {family: hue for (family, _), hue in zip(counts.most_common(), _LIGHT, strict=False)}


def _family(config: Config) -> object:
    return config.get("algorithm", config)


def _colours(configs: list[Config], hues: Mapping[object, str]) -> dict[str, str]:
    """A shade for each protocol. An algorithm keeps its hue throughout, or takes a spare one."""
    families = grouped(dict.fromkeys(configs), _family)
    spare = cycle([hue for hue in _LIGHT if hue not in map(hues.get, families)] or _LIGHT)
    colours = {}
    for family, alike in families.items():
        hue, names = hues.get(family) or next(spare), sorted(set(map(choice_name, alike)))
        for n, name in enumerate(reversed(names)):
            colours[name] = along((hue, WHITE), _PALEST * n / max(len(names) - 1, 1))
    return colours


def _default(result: CellResult, colours: Mapping[str, str]) -> Swatch:
    if not result.default_choice:
        return SYMBOLS[result.outcome] if result.outcome in UNKNOWN else _KEPT
    name = choice_name(result.default_choice)
    return Swatch(text="", fill=colours[name], caption=(name,))


def _ours(result: CellResult, colours: Mapping[str, str]) -> Swatch:
    if result.outcome in UNKNOWN:
        return SYMBOLS[result.outcome]
    if not result.config:
        return _KEPT
    name, basis = choice_name(result.config), result.basis(Basis.MEASURED)
    unmeasured = basis if basis in (Basis.PREDICTED, Basis.BRIDGED) else ""
    return Swatch(
        text="",
        fill=colours[name],
        caption=tuple(filter(None, (name, unmeasured, choice_details(result.config)))),
        is_unsure=basis is not Basis.MEASURED,
    )
