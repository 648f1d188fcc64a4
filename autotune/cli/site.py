"""Commands that set a site up: `doctor` and `init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune import __version__
from autotune.cli.options import JsonOption, option
from autotune.core.errors import AutotuneError
from autotune.core.files import check_is_new, write_new
from autotune.core.json_output import print_json
from autotune.core.text import printable
from autotune.launchers.cluster import load_cluster
from autotune.site.doctor import Examination, examine
from autotune.site.starter.detection import detect
from autotune.site.starter.pico import convert


def doctor(
    cluster: Annotated[
        Path | None, option("FILE", "Use its Python, modules and variables.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """This checks NCCL, MPI and UCX, the GPUs, the plugin and your site's settings on this
    machine.

    It also says whether mpiexec belongs to that MPI, and which of Open MPI's components serves
    each collective. Each problem comes with its remedy. Values that look like secrets are hidden.

    It starts no rank, and loads each library in a process of its own, with a 30 s limit. The exit
    status is 1 if no backend is usable.
    """
    found = examine(load_cluster(cluster))
    if as_json:
        print_json({"version": __version__} | found.document())
    else:
        _print_examination(found)
    if not found.usable():
        sys.stdout.flush()
        start = 'checks that have "blocks": true' if as_json else 'lines marked "fix"'
        raise AutotuneError(f"no backend is usable here. Start with the {start}.")


def _print_examination(found: Examination) -> None:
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


def init(
    descriptors: Annotated[
        list[Path] | None, typer.Argument(metavar="PICO_FILE", help="PICO descriptors to convert.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    """Both files are written with comments, and neither is ever overwritten.

    With no arguments, this detects Slurm's partitions and their GPUs, your account, the loaded
    modules and the usable library. It copies no other variable from the environment.

    It can instead convert a PICO test descriptor, an environment's general, Slurm and libraries
    files, or both. It takes the first library that autotune can tune, with a partition and quality
    of service that suit it. Anything without a counterpart gets a note, as does a variable that
    may be a secret.
    """
    spec, cluster = out / "spec.yaml", out / "cluster.yaml"
    for path in (spec, cluster):  # Write both or neither.
        check_is_new(path, "--out")
    draft = convert(descriptors) if descriptors else detect()
    texts = draft.files(", ".join(map(str, descriptors or ())) or "this machine's settings")
    for path, settings in ((spec, draft.spec), (cluster, draft.cluster)):
        write_new(path, texts[path.name], "--out")
        plain = ", ".join(f"{k} {v}" for k, v in settings.items() if isinstance(v, str | int))
        print(printable(f"Wrote {path}: {plain}" if plain else f"Wrote {path}"))
    for note in draft.notes:
        print(f"Note: {note}")
    words = shlex.join([str(spec), "--cluster", str(cluster)])
    print(f"\nEdit them, then see what a run would do:\n  autotune plan {words}")
