"""`autotune doctor`."""

import sys
from pathlib import Path
from typing import Annotated

from autotune import __version__
from autotune.cli.options import option
from autotune.core.errors import AutotuneError
from autotune.launchers.cluster import load_cluster
from autotune.site.doctor import examine


def doctor(
    cluster: Annotated[Path | None, option("FILE", "Use its Python and settings.")] = None,
) -> None:
    found = examine(load_cluster(cluster))
    print(f"autotune {__version__}, for jobs that run {found.python}")
    for backend, checks in found.checks.items():
        print(f"\n{backend}: {'usable' if backend in found.usable() else 'not usable'}")
        for check in checks:
            mark = "fix" if check.blocks else "note" if check.remedy else "ok"
            print(f"  {mark:<5} {check.subject:<13} {check.found}")
            for line in (check.remedy or "").splitlines():
                print(f"{'':22}{line}")
    print(f"\nSite settings, which are part of the default:{'' if found.settings else ' none'}")
    for source in dict.fromkeys(setting.source for setting in found.settings):
        print(f"  {source}")
        print(*(f"    {s.name}={s.value}" for s in found.settings if s.source == source), sep="\n")
    if not found.usable():
        sys.stdout.flush()
        raise AutotuneError('no backend is usable here. Start with the lines marked "fix".')
