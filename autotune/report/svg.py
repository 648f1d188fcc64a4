"""Charts as inline SVG.

They are drawn when the report is written, so it needs no charting library to open or print.
Users' text belongs in the templates and tooltips, which escape it, and never in these charts.
"""

import re

import vl_convert
from markupsafe import Markup

from autotune.report.charts import CONFIG, FONT, Spec

_TILE_ID = re.compile(r'aria-label="(\d+)"')
# Repeated on every tile, these would make up half of a large report. The style sheet has them.
_REDUNDANT = re.compile(
    rf' (?:role|aria-[a-z]+)="[^"]*"| font-family="{re.escape(FONT)}"| font-size="12px"'
)


def inline_svg(spec: Spec) -> Markup:
    """Draw a chart. Tiles get a `data-tile` index, by which their tooltip is found."""
    svg = vl_convert.vegalite_to_svg(
        spec | {"config": CONFIG, "padding": 1, "background": None}, allowed_base_urls=[]
    )
    return Markup(_REDUNDANT.sub("", _TILE_ID.sub(r'data-tile="\1"', svg)))
