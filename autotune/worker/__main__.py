"""Entry point of every rank: `python worker.pyz LIBRARY PLAN.json`."""

from __future__ import annotations

import json
import signal
import sys
import traceback
from importlib import import_module

from autotune.worker.library import Library
from autotune.worker.plan import run_plan

_START_LIMIT_S = 900


def main() -> None:
    name, plan_path = sys.argv[1:]
    signal.alarm(_START_LIMIT_S)
    library: Library = import_module(f"autotune.libraries.{name}.worker").connect()
    try:
        plan = None
        if library.rank == 0:
            with open(plan_path) as file:
                plan = json.load(file)
        run_plan(library, library.broadcast(plan))
    except BaseException:
        # The other ranks would wait for this one for ever.
        traceback.print_exc()
        library.abort()
    library.close()


if __name__ == "__main__":
    main()
