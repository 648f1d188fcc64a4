"""`autotune workload`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption, option
from autotune.cli.output import console
from autotune.report.job_page import check_destination, write_job_page
from autotune.report.job_terminal import print_explanation
from autotune.whatif.explanation import explain
from autotune.workloads.card import load_card
from autotune.workloads.reading import read_workload

RanksOption = Annotated[int | None, option("N", "The size of groups that the files leave open.")]
NodesOption = Annotated[int | None, option("N", "The whole job's nodes.")]
RanksPerNodeOption = Annotated[
    int | None, option("N", "How many of a group's ranks share a node.")
]


def workload(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Traces, logs, lists or folders.")
    ],
    as_json: JsonOption = False,
    ranks: RanksOption = None,
    nodes: NodesOption = None,
    ranks_per_node: RanksPerNodeOption = None,
    card: Annotated[Path | None, option("FILE", "A CCL-Bench workload card, for MFU.")] = None,
    html: Annotated[Path | None, option("FILE", "Also write a page that works offline.")] = None,
) -> None:
    if html:
        check_destination(html)
    described = load_card(card) if card else None
    explanation = explain(
        read_workload(files, ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node), described
    )
    if html:
        write_job_page(explanation, html)
        print(f"Wrote {html}", file=sys.stderr)
    if as_json:
        print(json.dumps(explanation.as_json(), indent=2))
    else:
        print_explanation(explanation, console())
