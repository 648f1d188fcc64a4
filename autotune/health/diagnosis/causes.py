"""Faults that the libraries name themselves, and tests that communicated nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement
from autotune.core.network import Network, NetworkFault
from autotune.health.diagnosis.curves import uses_gpus
from autotune.health.findings import Finding, first_lines, first_names
from autotune.importers.network_log import NetworkLog
from autotune.importers.network_reasons import REASONS
from autotune.runs.record import Record, Source

# For each fault: what happened, and the remedy if the log gives no reason.
_WORDING = {
    NetworkFault.SOCKETS: (
        "{library} fell back to TCP sockets between nodes{where}, and uses no RDMA.",
        "Check that `ibv_devinfo` or `fi_info` shows the fabric inside the job. With only "
        "Ethernet, give the job the fastest interface.",
    ),
    NetworkFault.GDR_OFF: (
        "GPU Direct RDMA is off{where}, so data between nodes is copied through host memory.",
        "Check that nvidia-peermem is loaded, and that `nvidia-smi topo -m` shows a NIC beside "
        "each GPU. NCCL_DEBUG_SUBSYS=INIT,NET,GRAPH makes NCCL give its reason.",
    ),
    NetworkFault.UNUSED_NICS: (
        "{library} leaves NICs unused{where}.",
        "Check that `ibstat` shows every port active, that NCCL_IB_HCA names them all, and "
        "that `nvidia-smi topo -m` shows each beside a GPU. A virtual machine needs its "
        "NCCL_TOPO_FILE.",
    ),
    NetworkFault.NO_NETWORK: (
        "{library} could not start its network{where}.",
        "Check that NCCL_NET has the name that the network plugin prints, and that the plugin "
        "(libnccl-net.so) is on LD_LIBRARY_PATH inside the job.",
    ),
}


class Causes:
    """The network that each imported log shows, or that a live run's probe saw."""

    def __init__(self, record: Record) -> None:
        live = _live_network(record)
        sources = [Source(name="", file="", network=live)] if live else record.sources
        self._alone = [s for s in sources if s.ranks == 1 or s.unjoined]
        self._networks = [(s, s.network) for s in sources if s.network]
        self._faults = {s.name: network.fault for s, network in self._networks}
        # NCCL_DEBUG_FILE puts a benchmark's debug lines into files of their own.
        apart = {host: n.fault for s, n in self._networks if not s.collective for host in s.hosts}
        for source in (s for s in sources if not s.network):
            self._faults[source.name] = next(filter(None, map(apart.get, source.hosts)), None)
        self._is_live, self._is_nccl = bool(live), uses_gpus(record)

    def behind(self, m: Measurement) -> NetworkFault | None:
        """The fault that a time was taken under."""
        return None if self._is_live and m.cell.nodes == 1 else self._faults.get(m.source)

    def explains(self, hosts: Sequence[str]) -> bool:
        """Whether one of these hosts has a fault that the others lack."""
        return any(host in network.only_on for _, network in self._networks for host in hosts)

    def alarms(self) -> Iterator[Finding]:
        if self._alone:
            yield _single_rank(self._alone, self._is_nccl)
        for fault in NetworkFault:
            if faulty := [entry for entry in self._networks if entry[1].fault is fault]:
                yield _alarm(fault, faulty)

    def descriptions(self) -> Iterator[Finding]:
        healthy = (entry for entry in self._networks if not entry[1].fault)
        for message, alike in grouped(healthy, lambda entry: _in_words(entry[1])).items():
            yield Finding(
                kind="network",
                message=message,
                evidence=_quotes(*alike[0]),
                is_alarm=False,
                details={"sources": _names(source for source, _ in alike)},
            )


def _live_network(record: Record) -> Network | None:
    facts = record.system.metadata
    if record.sources or "loopback" in record.system.labels:
        return None
    if all(cell.nodes == 1 for cell in record.cells):
        return None
    log = NetworkLog()
    # Older runs kept only the network's name.
    named = [f"NCCL INFO Using network {facts['network']}"] if facts.get("network") else []
    log.take_nccl("\n".join(facts.get("network_log") or named))
    # Those are the lines of one rank, which has one NIC of its node's.
    network = (found := log.network(nodes=2)) and replace(found, nics=0, link_gbps=None)
    fabrics = facts.get("screen", {}).get("fabrics") or {"": facts.get("fabric")}
    without = [host for host, fabric in fabrics.items() if fabric == "ethernet"]
    if len(without) == len(fabrics):
        # Sockets are all that plain Ethernet has. Slingshot lists no RDMA device either.
        if (
            network
            and network.fault is NetworkFault.SOCKETS
            and "slingshot" not in network.reasons
        ):
            return replace(network, fault=None)
        return network
    if without:
        return Network(
            library="The library",
            transport="tcp",
            fault=NetworkFault.SOCKETS,
            lines=(f"No RDMA device is listed on {first_names(without)}, unlike the others.",),
            only_on=tuple(without),
        )
    return network


def _alarm(fault: NetworkFault, faulty: Sequence[tuple[Source, Network]]) -> Finding:
    # The log that explains the most speaks for the others.
    source, network = max(faulty, key=lambda entry: len(entry[1].reasons))
    what, otherwise = _WORDING[fault]
    only_on = [host for _, each in faulty for host in each.only_on]
    is_partial = all(each.only_on for _, each in faulty)
    lines = [_quotes(source, network)]
    if fault is NetworkFault.UNUSED_NICS:
        lines.append(f"The busiest node sends through {network.nics_used} of {network.nics}.")
    if others := _names(other for other, _ in faulty if other is not source):
        lines.append(f"The same in {first_names(others)}.")
    remedies = (REASONS[key].remedy for key in network.reasons if key in REASONS)
    return Finding(
        kind=fault.value,
        message=what.format(
            library=network.library, where=f" on {first_names(only_on)}" if is_partial else ""
        ),
        evidence="\n".join(lines),
        advice=f"{next(filter(None, remedies), otherwise)} Then measure again.",
        details={
            "lines": list(network.lines),
            "sources": _names(source for source, _ in faulty),
            "hosts": sorted({h for source, each in faulty for h in each.only_on or source.hosts}),
        },
    )


def _single_rank(sources: Sequence[Source], is_nccl: bool) -> Finding:
    lines = [
        f"{s.name}: {line}"
        for s in sources
        for line in s.unjoined or [f"{s.collective or 'the job'} on 1 rank."]
    ]
    copies = max(len(source.unjoined) for source in sources)
    advice = "To span processes, build nccl-tests with `make MPI=1`, and start it"
    if not is_nccl:
        advice = "Start more ranks. If you did, see which MPI it links with `ldd`, and start it"
    elif not copies:
        advice = f"Start more ranks, or give nccl-tests more GPUs with -g. {advice}"
    return Finding(
        kind="single_rank",
        message=f"{plural(copies, 'process')} each say that they are rank 0, so they sent nothing "
        "to each other."
        if copies
        else f"{first_names(_names(sources))} ran on a single rank, which communicates nothing.",
        evidence=first_lines(lines),
        advice=f"{advice} with that MPI's mpirun or with `srun --mpi=pmix`.",
        details={"sources": _names(sources)},
    )


def _in_words(network: Network) -> str:
    gdr = ", with GPU Direct RDMA" if network.has_gdr else ""
    nics = f", on {network.nics_used} of a node's {network.nics} NICs" if network.nics > 1 else ""
    return f"{network.library} uses {network.transport} between nodes{gdr}{nics}."


def _quotes(source: Source, network: Network) -> str:
    where = f"{source.name}: " if source.name else ""
    return "\n".join(where + line for line in network.lines)


def _names(sources: Iterable[Source]) -> list[str]:
    return [source.name for source in sources if source.name]
