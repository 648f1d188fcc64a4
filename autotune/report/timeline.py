"""Gain against time spent, as a Vega-Lite specification."""

from autotune.analysis.summary import Summary
from autotune.report.charts import Spec
from autotune.report.swatch import MUTED
from autotune.report.verdict import overall_speedup

_CONFIRMED = "#14579f"
_MINUTES_FROM_S = 600


def timeline_chart(summary: Summary) -> Spec:
    """The search's dashed line, and a point for what fresh launches then confirmed."""
    cost, last = summary.profile.cost, summary.timeline[-1]
    end_s = max(cost.measured_s if cost else 0, last.at_s)
    unit, unit_s = ("minutes", 60) if end_s >= _MINUTES_FROM_S else ("seconds", 1)
    is_replay = "replayed" in summary.system.labels

    def point(at_s: float, speedup: float) -> Spec:
        return {"spent": at_s / unit_s, "speedup": speedup}

    def layer(points: list[Spec], **mark: object) -> Spec:
        return {"data": {"values": points}, "mark": mark}

    def label(at: Spec, text: str, colour: str, **place: object) -> Spec:
        return layer([at], type="text", text=text, color=colour, fontSize=13, **place)

    found = [point(*moment) for moment in summary.timeline]
    words = f"search: {last.speedup:.2f}x, unconfirmed"
    side = "right" if last.at_s > end_s / 2 else "left"
    layers = [
        layer(found, type="line", interpolate="step-after", color=MUTED, strokeDash=[5, 3]),
        label(found[-1], words, MUTED, align=side, dy=-12),
    ]
    speedups = [moment.speedup for moment in summary.timeline]
    if cost:
        speedups.append(confirmed := overall_speedup(summary))
        end = point(end_s, confirmed)
        layers += [
            layer([end], type="circle", size=130, opacity=1, color=_CONFIRMED),
            label(end, f"confirmed: {confirmed:.2f}x", _CONFIRMED, align="left", dx=12),
        ]
    axis: Spec = {
        "labelColor": MUTED,
        "labelFontSize": 12,
        "titleColor": MUTED,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "#eef0f3",
        "domain": False,
        "ticks": False,
        "labelPadding": 6,
        "tickCount": 6,
    }
    low, high = min(speedups), max(1.05, *speedups)
    return {
        "width": 720,
        "height": 240,
        "layer": layers,
        "encoding": {
            "x": {
                "field": "spent",
                "type": "quantitative",
                "axis": axis | {"title": f"{'simulated ' * is_replay}{unit} spent"},
            },
            "y": {
                "field": "speedup",
                "type": "quantitative",
                "scale": {"domain": [low, high + 0.12 * (high - low)]},
                "axis": axis | {"title": "speedup over all cells"},
            },
        },
    }
