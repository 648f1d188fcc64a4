"""`autotune export`."""

import io
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import count_option, flag, option
from autotune.core.errors import InputError, not_known
from autotune.profile import exporters
from autotune.profile.catalog import is_catalog
from autotune.profile.document import FILE_NAME, load_profile
from autotune.profile.exporters.base import DEFAULT_CONTAINER, Export, ExportRequest
from autotune.profile.exporters.folder import write_folder
from autotune.profile.exporters.modulefile import folder_modulefile


def _formats() -> list[str]:
    return [*exporters.format_names(), "landscape", "chakra", "workload"]


def export(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PROFILE|DIR|FILE", help="A profile, a run folder, or traces."),
    ],
    format_name: Annotated[
        str, typer.Option("--format", metavar="NAME", help=", ".join(_formats()))
    ],
    out: Annotated[
        str | None, option("DIR", "Write files here, not to stdout. chakra: DIR/ or a prefix.")
    ] = None,
    nodes: Annotated[
        int | None,
        count_option(
            "The job's node count. MPI cannot tell layouts apart, so it chooses among its rules."
        ),
    ] = None,
    ranks: Annotated[
        int | None, count_option("Workloads: a group size that the files lack.")
    ] = None,
    ranks_per_node: Annotated[
        int | None, count_option("Workloads: a group's ranks on each node.")
    ] = None,
    manifest: Annotated[
        Path | None, option("FILE", "kubernetes: the job to change, or - for stdin.")
    ] = None,
    container: Annotated[
        str | None,
        option(
            "A,B",
            "kubernetes: the containers that run ranks. A patch takes one, by default trainer.",
        ),
    ] = None,
    by_launch: Annotated[
        bool, flag("--by-launch", "landscape: keep each launch's times, in a launch column.")
    ] = False,
) -> None:
    """Text goes to standard output, and warnings say what a format left out. --out writes files
    and prints their folder. It replaces only files that an earlier export wrote and that nobody
    has edited since.

    bundle: A movable folder with the rules, NCCL's plugin, env.sh and autotune.pyz. By default it
    is bundle/ beside profile.json, or NAME-bundle/ beside NAME.json. The same profile, release and
    plugins give the same bytes. Exporting into it again on another architecture adds that plugin.
    env.sh takes the node count for MPI's rules from AUTOTUNE_NODES or Slurm, and its own folder
    from AUTOTUNE_BUNDLE if it cannot find that.

    modulefile: A Tcl module for Environment Modules and Lmod, for one profile or a folder of them.
    It reads a folder at each load, and applies the best profile for NCCL and the best for MPI.
    Outside a job it takes the rules for --nodes, or else all. Unloading restores the site's tuner.
    Its files are kept where `run` keeps rules, at a path that must be UTF-8.

    kubernetes (NCCL, Open MPI): With --manifest, that YAML or JSON file with the profile in every
    pod template. It may hold several documents or a List. Comments are dropped and anchors
    expanded. Without --container, it takes a pod's only container, the only one with GPUs, or
    where none has any, the operator's main one. Without --manifest, it gives a ConfigMap and a
    patch for a Job, Deployment or StatefulSet, whose variables replace the container's own.

    env: A script for source or eval "$(...)". For MPI it also writes the rules files that it
    names. For NCCL it has only what is safe without the plugin: the launch knobs, and from NCCL
    2.24 a collective's choice if one is confirmed for every size. That must be ring, or tree for
    allreduce, never with LL128 and never on EFA.

    nccl-conf: The settings of env, for /etc/nccl.conf or ~/.nccl.conf. A file cannot give way to
    a job's own algorithm, protocol or limit on channels.

    nccl-csv: Rules for NVIDIA's example tuner, built from NCCL 2.30.3 or later. The file's header
    lists that tuner's faults. --nodes leaves out the bridged rows above that count.

    ompi-rules: A dynamic rules file for Open MPI 4.1 and 5.0.

    mpich-json: A folder with the installed MPICH's selection trees, and the rules grafted on.

    landscape: A run folder's times, for `tune --replay` or `import`.

    chakra, workload: From traces, one Chakra .et file for each rank, or the calls as a list to
    edit.
    """
    name = format_name.lower()
    if name not in _formats():
        raise InputError(not_known("--format", format_name, _formats()))
    if by_launch and name != "landscape":
        raise InputError("--by-launch is for --format landscape. Leave it out.")
    if manifest and name != "kubernetes":
        raise InputError("--manifest is for --format kubernetes. Leave it out.")
    if manifest and out:
        raise InputError("--manifest prints the result. Leave out --out, and redirect it with >.")
    if name in ("chakra", "workload"):
        from autotune.workloads.exporting import export_workload
        from autotune.workloads.reading import read_workload

        workload = read_workload(paths, ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node)
        text, warnings = export_workload(workload, name, out)
        notes: list[str] = []
    elif len(paths) > 1:
        raise InputError(f"--format {name} takes one profile or run folder. Give only one.")
    elif ranks or ranks_per_node:
        raise InputError("--ranks and --ranks-per-node describe a workload. Leave them out.")
    elif manifest:
        request = ExportRequest(profile=load_profile(paths[0]), nodes=nodes)
        exported = exporters.export(name, request, partial(_into_manifest, manifest, container))
        text, warnings, notes = exported.text(), exported.warnings, exported.notes
    else:
        container = DEFAULT_CONTAINER if container is None else container
        text, warnings, notes = _export_tuning(
            paths[0], name, Path(out) if out else None, nodes, container, by_launch
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Scripts read this, so a file's text and a path must keep their bytes in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    print(text, end="")
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


def _into_manifest(path: Path, container: str | None, request: ExportRequest) -> Export:
    from autotune.core.yaml_stream import read_stream, stream_text
    from autotune.profile.manifests.injection import inject

    path = Path("/dev/stdin") if str(path) == "-" else path
    documents = read_stream(path, "manifest")
    names = [name.strip() for name in container.split(",")] if container else []
    warnings, notes = inject(request, documents, names, path)
    text = stream_text(documents)
    return Export(files={path.name: text.encode()}, warnings=warnings, notes=notes)


def _export_tuning(
    path: Path, name: str, out: Path | None, nodes: int | None, container: str, by_launch: bool
) -> tuple[str, list[str], list[str]]:
    if name == "landscape":
        from autotune.runs.folder import RunFolder

        folder = RunFolder(path.parent if path.is_file() else path)
        if path.is_file() and not folder.journal_path.exists():
            raise InputError(
                f"{path} has no measurements beside it. For --format {name}, give a run folder."
            )
        table = folder.landscape(by_launch=by_launch).to_csv()
        exported = Export(files={"landscape.csv": table.encode()})
    elif is_catalog(path):
        if name != "modulefile":
            raise InputError(
                f"{path} has no {FILE_NAME}, and only --format modulefile takes a folder of "
                "profiles. Give one profile, or its run folder."
            )
        exported = folder_modulefile(path, nodes)
    else:
        profile = load_profile(path)
        exporter = exporters.exporters_for(profile.backend).get(name)
        if exporter and not exporter.is_text:
            file = profile.path or path
            prefix = "" if file.name == FILE_NAME else f"{file.stem}-"
            out = out or file.with_name(f"{prefix}bundle")
        request = ExportRequest(profile=profile, nodes=nodes, container=container, folder=out)
        exported = exporters.export(name, request)
    if out:
        write_folder(exported.files, out, exported.outdated)
    return f"{out}\n" if out else exported.text(), exported.warnings, exported.notes
