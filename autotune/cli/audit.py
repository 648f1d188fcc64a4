"""`autotune audit`: what the ranks of a job loaded and used."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from autotune.cli import RUNTIME_COMMANDS
from autotune.cli.arguments import Parser
from autotune.core.files import own_bundle
from autotune.core.json_output import print_json
from autotune.profile.audit import audit_job
from autotune.profile.document import load_profile
from autotune.profile.model import RULE_COLUMNS

_USAGE = "autotune audit DIR [--profile PROFILE] [--require-rules] [--json]"
_EPILOG = """\
It lists how often each rule fired, and how often NCCL did not offer its choice,
summed over the ranks. A call in a CUDA graph counts once, at capture.

A rank writes its record when it creates a communicator, and its counts when it
destroys that or exits. So a killed job shows which rules it loaded, but not
what fired. Ranks are numbered by RANK, OMPI_COMM_WORLD_RANK, PMI_RANK or
SLURM_PROCID. Without those, the records of each communicator are counted.

exit status:
  0  All ranks loaded the same rules.
  1  A rank failed to start or left no record, ranks loaded different rules or
     site tuners, or the check of --profile or --require-rules failed.
  2  Bad usage or input."""


def _parser() -> Parser:
    parser = Parser(_USAGE, RUNTIME_COMMANDS["audit"], _EPILOG)
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="the folder from `autotune run --audit DIR`"
    )
    parser.add_argument(
        "--profile",
        default=own_bundle(),
        help="fail if the ranks loaded other rules than this profile's, and mark "
        "its bridged rules. For autotune.pyz, the default is the bundle's",
    )
    parser.add_argument(
        "--require-rules",
        action="store_true",
        help="fail if no rule decided a call, on a communicator of any size",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    return parser


def audit(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    found = audit_job(options.folder, load_profile(options.profile) if options.profile else None)
    if options.require_rules:
        found = found.requiring_rules()
    if options.json:
        print_json(found.document())
    elif found.processes:
        print(*found.summary(), sep="\n")
        if found.rules:
            print()
            counts = ("fired", "not on offer")
            rows = [(*u.rule.row(), f"{u.hits:,}", f"{u.not_offered:,}") for u in found.rules]
            _print_table((*RULE_COLUMNS, *counts), rows, right=("nodes", "ranks", *counts))
    sys.stdout.flush()
    for note in found.notes:
        print(f"warning: {note}", file=sys.stderr)
    for problem in found.problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if found.problems else 0


def _print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str]
) -> None:
    """Lay a table out as `output.print_table` does, without Rich."""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    aligns = [str.rjust if name in right else str.ljust for name in header]
    first, *others = (
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths))
        for row in (header, *rows)
    )
    line = "─" if (sys.stdout.encoding or "utf-8").startswith("utf") else "-"
    print(first, line * len(first), *others, sep="\n")
