"""A run as CSV tables. Every figure has a column beside it that gives its basis."""

from collections.abc import Iterator
from dataclasses import asdict

from autotune.core.bandwidth import algorithm_gbs, bus_gbs
from autotune.core.table import write_rows
from autotune.core.text import printable
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.profile.bridges import all_rules
from autotune.profile.model import Rule, in_order
from autotune.report.health import faults
from autotune.report.view.summary import Summary

_Row = dict[str, object]


def tables(summary: Summary) -> Iterator[tuple[str, str]]:
    """Each table that has rows, under its file's stem, the main one first."""
    all_rows: dict[str, list[_Row]] = {
        "cells": cell_rows(summary),
        "rules": [_rule(summary, rule) for rule in in_order(all_rules(summary.profile))],
        "findings": [
            {
                "kind": finding.kind,
                "alarm": "yes" if finding.is_alarm else "no",
                "message": finding.message,
                "evidence": finding.evidence,
                "advice": finding.advice,
                "basis": summary.basis,
            }
            for finding in summary.findings
        ],
        "faults": [vars(f) | {"details": " | ".join(f.details)} for f in faults(summary)],
    }
    for name, rows in all_rows.items():
        if rows:
            yield name, write_rows(list(rows[0]), (list(map(_field, r.values())) for r in rows))


def cell_rows(summary: Summary) -> list[_Row]:
    """The columns are released as the keys of `--json` and `load_run` too."""
    results = sorted(summary.cells, key=lambda result: result.cell)
    with_tuned = summary.compares or any(result.rival for result in results)
    return [_cell(summary, result, with_tuned) for result in results]


def _cell(summary: Summary, result: CellResult, with_tuned: bool) -> _Row:
    cell, default_us, ratio = result.cell, result.default_us, result.ratio
    tail, gain = summary.tails.get(cell), result.gain or result.predicted
    row: _Row = {
        **asdict(cell),
        "default_basis": default_us and summary.basis,
        "default_us": default_us,
        "default_algbw_gbs": default_us and algorithm_gbs(cell, default_us),
        "default_busbw_gbs": default_us and bus_gbs(cell, default_us),
        "default_p50_us": tail and tail.p50_us,
        "default_p95_us": tail and tail.p95_us,
        "default_p99_us": tail and tail.p99_us,
        "default_jitter": tail and tail.jitter,
    }
    if with_tuned:
        tuned_us, config = result.tuned_us, result.rival[0] if result.rival else result.config
        has_figure = bool(tuned_us or ratio or result.outcome is Outcome.BRIDGED)
        row |= {
            "outcome": result.outcome,
            "config": str(config) if has_figure else "",
            "tuned_basis": result.basis(summary.basis) if has_figure else None,
            "tuned_us": tuned_us,
            "tuned_busbw_gbs": tuned_us and bus_gbs(cell, tuned_us),
            "speedup": ratio and 1 / ratio,
            "speedup_low": gain and gain.low,
            "speedup_high": gain and gain.high,
            "launches": result.gain and result.gain.launches,
        }
    shared = ["oversubscribed"] if summary.is_oversubscribed(cell.scale) else []
    labels = [label for label in summary.system.labels if label != "oversubscribed"]
    row |= {"system": summary.system.name, "caveats": " ".join(labels + shared)}
    row["default_choice"] = result.default_choice and str(result.default_choice)
    if with_tuned:
        best, basis = result.best_ratio, result.basis(summary.basis)
        row |= {
            "best_seen_config": best and str(result.best_config),
            "best_seen_basis": best and (Basis.UNCONFIRMED if result.reason else basis),
            "best_seen_speedup": best and 1 / best,
            "not_shipped": result.reason,
            "not_shipped_detail": result.reason_detail or None,
        }
    return row


def _rule(summary: Summary, rule: Rule) -> _Row:
    gain = rule.gain or rule.predicted
    basis = summary.basis if rule.gain else Basis.PREDICTED if gain else Basis.UNCONFIRMED
    return {
        "collective": rule.collective,
        "nodes": rule.nodes,
        "ranks": rule.ranks,
        "min_bytes": rule.min_bytes,
        "max_bytes": rule.max_bytes,
        "config": str(rule.config),
        "basis": Basis.BRIDGED if rule.bridge and not rule.gain else basis,
        "speedup": gain and gain.speedup,
        "speedup_low": gain and gain.low,
        "speedup_high": gain and gain.high,
        "launches": rule.gain and rule.gain.launches,
        "in_place_of": "" if rule.bridge else summary.replaced_by(rule),
    }


def _field(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.6g}")
    return printable(value) if isinstance(value, str) else value
