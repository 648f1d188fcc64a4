"""Read the path between nodes from NCCL's, UCX's and libfabric's own lines, in any job's output.

Lines are found by their wording, wherever they start, so no launcher's prefix matters.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from autotune.core.network import Network, NetworkFault
from autotune.importers.lines import quoted
from autotune.importers.network_reasons import REASONS, reason_in

# Each starts with plain text, which is searched for quickly. The look-ahead consumes nothing,
# since two ranks' messages may share a line.
_NCCL = re.compile(
    r"NCCL (?:INFO|WARN) (?=((?:NET/(?:IB ?: (?:[UNMG]|\[)|(?!IB:))|Using (?:internal N|n)etwork"
    r"|(?:Channel|Ring) [^\n:]{1,9}:[^\n]{1,70}?via (?:NET/|P2P/MNNVL)|GPU Direct|NCCL_|[NR]CCL v"
    r"|(?:Failed to|Could not) open libibv|(?:Assigned|Failed to initialize(?: any)?) NET plugin"
    r"|Error: network |ncclOsDlopen|Connected all rings, "
    r"|(?:\[Rank \d+\] )?(?:ncclComm\w+ )?comm 0x)[^\n\x1b]{0,1500}))"
)
_UCX = re.compile(r"UCX +(?:INFO|WARN) +(?=([^\n\x1b]{1,1500}))")
_PROVIDERS = (
    re.compile(r"libfabric provider: (\w+)[^\n\x1b]{0,80}"),
    re.compile(r"mtl:ofi:prov(?:ider)?: (\w+)[^\n\x1b]{0,80}"),
    re.compile(r"<info> Using (?!ofi_|shm|sm2)(\w+) provider \d"),
    re.compile(r"OFI netmod using (\w+)[^\n\x1b]{0,80}"),
    re.compile(r"MPI startup\(\): (?:shm and )?(?!shm)(\w+) data transfer mode"),
    # libfabric names a fabric of TCP by its subnet.
    re.compile(r"<info> Opened fabric: (?!shm|sm2)(?:[\da-f.:]+/\d+|(\w+))"),
)
_PINNED = re.compile(r"MPI startup\(\): +\d+\s+\d+\s+([A-Za-z][\w.-]*)")
_NCCL_SENDER = re.compile(r"(?<![\w.-])([\w.-]+):(\d+):\d+ \[(-?\d+)\] (?:\S+ )?$", re.ASCII)
_UCX_SENDER = re.compile(r"\[([\w.-]+):(\d+) *:(\w+)\] +\S+ +$", re.ASCII)
_LONGEST_SENDER = 160
_CHANNEL = re.compile(
    r"(\d+)(?:\[\w+\])? -> (\d+)(?:\[\w+\])? (\[send\] )?(?:\[receive\] )?"
    r"via NET/([^/]+)/(\d{1,4})(?:\(\d+\))?(/GDRDMA)?"
)
_USING = re.compile(r"(?:Using (?:internal N|n)etwork|Assigned NET plugin) (Socket|(?:AWS )?\w+)")
_NOT_STARTED = re.compile(r"Error: network .* not found|Failed to initialize any NET")
_PLUGIN_NICS = re.compile(r"\(found (\d{1,4}) nics")
_SIZE = re.compile(r" n[Rr]anks (\d{1,8})(?: nNodes (\d{1,8}))?")
_VERSION = re.compile(r"([NR]CCL) version\W*(\d+\.\d+\.\d+)")
_NIC = re.compile(r"\[(\d{1,4})\][\w.-]+:\d+/(IB|RoCE)")
_SPEED = re.compile(r"\[(\d{1,4})\] .*?speed=(\d{1,9})")
_GDR = re.compile(r"GPU Direct RDMA (Enabled|Disabled) for (GPU|HCA)")
_LANES = re.compile(r"(inter-node cfg#\d+|ep_cfg\[\d+\]:) +(?:tag|am|rma\w*|stream)\(([^)]+)\)")
_OVER_TCP = ("Socket", "tcp", "sockets")
_WITHIN_NODE = re.compile(r"self/|/memory|posix|sysv")
# Plugins such as Google's FastSocket use TCP by design.
_NEVER_GDR = re.compile("socket|tcp|fastrak", re.IGNORECASE)
# NCCL may leave some NICs idle on a healthy node, but not three in four.
_IDLE_FACTOR = 4
_MOST_REASONS = 3
_ALARMING = ("plugin_failed", "plugin_unloadable", "no_verbs", "no_device", "ucx_unavailable")
# On one node. A log with fewer processes than is usual may have been cut.
_USUAL_GPUS, _MOST_GPUS = 8, 16


@dataclass
class _Host:
    """The dictionaries keep the first line that showed each key."""

    chosen: dict[str, str] = field(default_factory=dict)
    """The transports that the library chose."""
    channels: dict[tuple[str, bool, bool], str] = field(default_factory=dict)
    """By transport, whether it sends, and whether with GPUDirect RDMA."""
    reasons: dict[str, str] = field(default_factory=dict)
    gdr_checks: set[tuple[str, ...]] = field(default_factory=set)
    processes: set[tuple[str, str]] = field(default_factory=set)
    """Each as its id and its GPU."""
    rings_without_gdr: str = ""
    not_started: str = ""
    nics_line: str = ""
    nics_used: set[int] = field(default_factory=set)
    speeds_mbps: dict[int, int] = field(default_factory=dict)

    def transports(self) -> set[str]:
        """Where data went, if the log shows that."""
        return {name for name, _, _ in self.channels} or set(self.chosen)

    def has_gdr(self) -> bool:
        return any(gdr for _, _, gdr in self.channels)

    def fabric_nics(self) -> int:
        """How many NICs are of the kind that it used. Others serve storage and management."""
        layers = {int(number): layer for number, layer in _NIC.findall(self.nics_line)}
        if not self.nics_used <= set(layers) or "={" in self.nics_line:
            return 0  # Ports were merged, and channels name the merged devices.
        used = {layers[number] for number in self.nics_used}
        return sum(layer in used for layer in layers.values())

    def nics(self) -> int:
        """The same, or else the OFI plugin's count, of which several may make one device."""
        found = _PLUGIN_NICS.search(self.reasons.get("plugin_nics", ""))
        return self.fabric_nics() or (int(found[1]) if found and self.nics_used else 0)

    def link_gbps(self) -> float:
        return sum(self.speeds_mbps.get(number, 0) for number in self.nics_used) / 1e3


class NetworkLog:
    """Takes a log in pieces of whole lines, and keeps only a few facts for each host."""

    def __init__(self) -> None:
        self.library = self.version = ""
        self.ranks = 0
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        self._nodes = 0
        self._is_loopback = self._has_nvlink_between_hosts = False
        self._own_ranks: set[str] = set()
        self._peers: set[str] = set()

    def take_nccl(self, text: str) -> None:
        for host, line, message in self._messages(_NCCL, _NCCL_SENDER, text):
            self.library = self.library or "NCCL"
            if channel := message.startswith(("Channel", "Ring")) and _CHANNEL.search(message):
                source, target, sends, name, nic, gdr = channel.groups()
                self._own_ranks.add(source if sends else target)
                self._peers.add(target if sends else source)
                host.channels.setdefault((name, bool(sends), bool(gdr)), line)
                host.nics_used.add(int(nic))
            elif "via P2P/MNNVL" in message:
                self._has_nvlink_between_hosts = True
            elif size := _SIZE.search(message):
                self.ranks = max(self.ranks, int(size[1]))
                self._nodes = max(self._nodes, int(size[2] or 0))
            else:
                self._take_setup(host, line, message)

    def _take_setup(self, host: _Host, line: str, message: str) -> None:
        if reason := reason_in(message):
            host.reasons.setdefault(reason, line)
        if using := _USING.match(message):
            host.chosen.setdefault(using[1], line)
        elif _NOT_STARTED.match(message):
            host.not_started = line
        elif message.startswith("Connected all rings") and " GDR 0" in message:
            host.rings_without_gdr = line
        elif check := _GDR.search(message):
            host.gdr_checks.add(check.groups())
        elif message.startswith("NET/IB : Using") and _NIC.search(message):
            host.nics_line = line
        elif message.startswith("NET/Socket : Using [0]lo:"):
            self._is_loopback = True
        elif message.startswith("NET/IB") and (speed := _SPEED.search(message)):
            host.speeds_mbps[int(speed[1])] = int(speed[2])
        elif version := _VERSION.match(message):
            self.library, self.version = version.groups()

    def take_mpi(self, text: str) -> None:
        for host, line, message in self._messages(_UCX, _UCX_SENDER, text):
            if reason := reason_in(message):
                host.reasons.setdefault(reason, line)
            elif (lanes := _LANES.search(message)) and not _WITHIN_NODE.search(lanes[2]):
                # TCP beside an RDMA lane only sets connections up.
                names = [lane.partition("/")[0] for lane in lanes[2].split()]
                rdma = (name for name in names if not name.startswith(("tcp", "cuda", "rocm")))
                host.chosen.setdefault(next(rdma, "tcp"), line)
                self.library = "UCX"
                self._nodes = max(self._nodes, 2 * lanes[1].startswith("inter"))
        for provider in (found for pattern in _PROVIDERS for found in pattern.finditer(text)):
            self.library = self.library or "libfabric"
            host = self._hosts[""]
            host.chosen.setdefault(provider[1] or "tcp", provider[0])
            if reason := reason_in(provider[0]):
                host.reasons.setdefault(reason, provider[0])
        for name in _PINNED.findall(text):
            self._hosts.setdefault(name, _Host())

    def _messages(
        self, pattern: re.Pattern[str], sender: re.Pattern[str], text: str
    ) -> Iterator[tuple[_Host, str, str]]:
        for found in pattern.finditer(text):
            start = found.start()
            before = text[max(start - _LONGEST_SENDER, 0) : start].rpartition("\n")[2]
            who = sender.search(before)
            host = self._hosts[who[1] if who else ""]
            if who:
                host.processes.add((who[2], who[3]))
            yield host, f"{who[0] if who else ''}{found[0]}{found[1]}", found[1]

    def hosts(self) -> dict[str, _Host]:
        """By name, without those that are other output glued to a real host's name."""

        def is_glued(name: str, host: _Host) -> bool:
            rests = (self._hosts.get(name[cut:]) for cut in range(1, len(name)))
            return any(rest and rest.processes & host.processes for rest in rests)

        return {n: host for n, host in self._hosts.items() if n and not is_glued(n, host)}

    def _crosses_nodes(self, nodes: int | None) -> bool:
        if self._is_loopback and all(h.transports() <= {"Socket"} for h in self._hosts.values()):
            return False
        if self._nodes:  # The library's own count, in which an NVLink domain is one node.
            return self._nodes > 1
        if self._has_nvlink_between_hosts and not self._peers:
            return False
        if nodes:
            return nodes > 1
        hosts = self.hosts().values()
        on_one = max((len(host.processes) for host in hosts), default=0)
        if len(hosts) < 2:  # One node's part of a job has peers that it never hears from.
            has_more_ranks = self.ranks > (on_one if on_one >= _USUAL_GPUS else _MOST_GPUS)
            return has_more_ranks or bool(self._peers - self._own_ranks)
        return bool(self._peers) or not 0 < self.ranks <= on_one

    def network(self, nodes: int | None = None) -> Network | None:
        """None if no traffic is known to leave a node. `nodes` is what the benchmark says."""
        named = self.hosts()
        hosts = {n: h for n, h in self._hosts.items() if h.transports() and (n in named or not n)}
        if stuck := {n: [h.not_started] for n, h in self._hosts.items() if h.not_started}:
            failed = Network(library=self.library, transport="")
            return self._with_fault(
                failed, NetworkFault.NO_NETWORK, stuck, set(named) & set(hosts)
            )
        if not hosts or not self._crosses_nodes(nodes):
            return None
        transport = Counter(t for h in hosts.values() for t in sorted(h.transports()))
        first = max(hosts.values(), key=lambda host: len(host.nics_used))
        healthy = Network(
            library=self.library,
            transport=transport.most_common(1)[0][0],
            lines=tuple(map(quoted, [*first.chosen.values(), *first.channels.values()][:1])),
            has_gdr=any(host.has_gdr() for host in hosts.values()),
            nics_used=len(first.nics_used),
            nics=first.fabric_nics(),
            link_gbps=first.link_gbps() or None,
        )
        for fault, lines_of in _CHECKS.items():
            if shown := {n: lines for n, h in hosts.items() if (lines := lines_of(h, healthy))}:
                return self._with_fault(healthy, fault, shown, set(named) & set(hosts))
        return healthy

    def doubt(self) -> str:
        """A warning that may mean TCP, for a log that does not show the transport."""
        hosts = self._hosts.values()
        said = (h.reasons[key] for key in _ALARMING for h in hosts if key in h.reasons)
        if any(host.transports() for host in hosts) or not (line := next(said, "")):
            return ""
        return (
            f'it says "{quoted(line)}", so it may have used TCP between nodes. '
            "NCCL_DEBUG=INFO or UCX_LOG_LEVEL=info shows the transport."
        )

    def _with_fault(
        self, job: Network, fault: NetworkFault, shown: dict[str, list[str]], working: set[str]
    ) -> Network:
        """Add a fault, the lines that show it on the first host, and that host's reasons."""
        name = next(iter(shown))
        host = self._hosts[name]
        # What makes NCCL fall back to sockets stops it instead where NCCL_NET forbids that.
        like = NetworkFault.SOCKETS if fault is NetworkFault.NO_NETWORK else fault
        reasons = [key for key, r in REASONS.items() if key in host.reasons and r.fault is like]
        lines = [*shown[name], *(host.reasons[key] for key in reasons[:_MOST_REASONS])]
        return replace(
            job,
            fault=fault,
            reasons=tuple(reasons),
            lines=tuple(dict.fromkeys(map(quoted, lines))),
            only_on=tuple(filter(None, shown)) if working - set(shown) else (),
            nics=job.nics or host.nics(),
        )


def _sockets(host: _Host, job: Network) -> list[str]:
    names = host.transports()
    if "tcp_provider" in host.reasons and any(re.search("OFI|Libfabric", n) for n in names):
        return [host.reasons["tcp_provider"]]
    # libfabric may open its TCP provider only to look at it, and UCX use TCP in a side context.
    if job.library in ("libfabric", "UCX") and not names <= set(_OVER_TCP):
        return []
    lines = {name: line for (name, _, _), line in host.channels.items()} | host.chosen
    return [lines[name] for name in _OVER_TCP if name in names][:1]


def _gdr_off(host: _Host, job: Network) -> list[str]:
    """Judge by the channels, since NCCL also says "Disabled" of distant NICs that it avoids."""
    if host.has_gdr() or any(map(_NEVER_GDR.search, host.transports())):
        return []
    checks = host.gdr_checks
    receives = [line for (_, sends, _), line in host.channels.items() if not sends]
    # GPUs before Ampere may send through host memory by choice, and still receive directly.
    if receives or job.has_gdr or ("Enabled", "GPU") in checks:
        return receives[:1]
    is_refused = any(("Enabled", of) not in checks for _, of in checks)
    lines = [*host.channels.values(), host.rings_without_gdr]
    return [*filter(None, lines), *(host.chosen.values() if is_refused else ())][:1]


def _unused_nics(host: _Host, job: Network) -> list[str]:
    gpus, nics = len({gpu for _, gpu in host.processes}), host.nics()
    is_idle = _IDLE_FACTOR * len(host.nics_used) <= min(gpus, nics)
    is_missing = nics < min(job.nics_used, job.nics)
    line = host.nics_line if host.fabric_nics() else host.reasons.get("plugin_nics", "")
    return [line] if nics and (is_idle or is_missing) else []


# Each gives the lines that show its fault on a host. An earlier fault explains the later ones.
_CHECKS: dict[NetworkFault, Callable[[_Host, Network], list[str]]] = {
    NetworkFault.SOCKETS: _sockets,
    NetworkFault.GDR_OFF: _gdr_off,
    NetworkFault.UNUSED_NICS: _unused_nics,
}
