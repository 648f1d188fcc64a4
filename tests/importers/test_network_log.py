"""The libraries' own lines, in their wording over versions, and healthy jobs that look alike."""

import pytest

from autotune.importers import job_log, registry
from tests.support.logs import nccl_log, osu_log

IB = "Using network IB"
SOCKET = "Using network Socket"
NO_DEVICE = "NET/IB : No device found."
NO_PLUGIN = "NET/Plugin : No plugin found (libnccl-net.so), using internal implementation"
DISTANT = "GPU Direct RDMA Disabled for GPU 7000 / HCA 1 (distance 7 > 4)"
OPENED = "libfabric:7:core:core:fi_fabric_():1264<info> Opened fabric: {}\n"
PREFIXES = [
    "",
    " 12: ",
    "[1,3]<stdout>:",
    "[default0]:",
    "[2026-03-01 12:00:00] ",
    "10.0.2.12: ",
    "\x1b[36m(RayTrainWorker pid=91, ip=10.0.0.2)\x1b[0m ",
    " 45%|████▌     | 9/20 [00:01<00:01,  7.1it/s]",
]


def via(transport, way="receive"):
    return f"Channel 00/0 : 8[0] -> 0[0] [{way}] via NET/{transport}"


def nics(*layers):
    listed = " ".join(f"[{n}]mlx5_{n}:1/{layer}" for n, layer in enumerate(layers))
    return f"NET/IB : Using {listed} [RO]; OOB eth0:192.0.2.1<0>"


def job(*messages, hosts=("a1", "b2"), gpus=1, prefix=""):
    return "".join(
        f"{prefix}{host}:{40 + gpu}:99 [{gpu}] NCCL INFO {message.format(gpu=gpu)}\n"
        for message in messages
        for host in hosts
        for gpu in range(gpus)
    )


def ucx(*messages):
    return "".join(
        f"[1700000000.1] [{host}:7 :0]  ucp_worker.c:1783 UCX  {message}\n"
        for message in messages
        for host in ("a1", "b2")
    )


def verdict(run):
    network = getattr(run, "network", None)  # A refusal has none.
    return network and network.fault and (network.fault, *network.reasons[:1])


FAULTY = [
    (("socket_fallback", "no_device"), [NO_PLUGIN, NO_DEVICE, SOCKET]),
    (("socket_fallback",), ["Ring 00 : 3 -> 4 via NET/Socket/0"]),
    (("socket_fallback",), ["Using internal Network Socket"]),
    (("socket_fallback", "no_verbs"), ["Failed to open libibverbs.so[.1]", via("Socket/0")]),
    (("socket_fallback", "ib_disabled"), ["NCCL_IB_DISABLE set by environment to 1.", SOCKET]),
    (("socket_fallback", "sockets_forced"), ["NCCL_NET set by environment to Socket", SOCKET]),
    (
        ("socket_fallback", "plugin_failed"),
        ["NET/OFI aws-ofi-nccl initialization failed", NO_DEVICE, SOCKET],
    ),
    (
        ("socket_fallback", "plugin_unloadable"),
        [
            "NET/Plugin : Plugin load (libnccl-net.so) returned 2 : libfabric.so.1: cannot open "
            "shared object file: No such file or directory",
            SOCKET,
        ],
    ),
    (
        ("socket_fallback", "no_plugin"),
        [
            "NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
            "NET/Plugin: Could not find: libnccl-net.so.",
            SOCKET,
        ],
    ),
    (
        ("socket_fallback", "slingshot"),
        [NO_DEVICE, "NET/Socket : Using [0]hsn0:10.0.0.1<0>", SOCKET],
    ),
    (
        ("socket_fallback", "tcp_provider"),
        ["NET/OFI Selected provider is tcp, fabric is 10.0.0.0/16", via("Libfabric/0")],
    ),
    (("socket_fallback", "no_verbs"), ["Could not open libibverbs.so", NO_DEVICE, SOCKET]),
    (
        ("socket_fallback", "plugin_failed"),
        ["Failed to initialize NET plugin Libfabric", "Assigned NET plugin Socket to comm"],
    ),
    (
        ("socket_fallback", "no_device"),
        [
            "ncclOsDlopen(libnccl-net.so) failed: libnccl-net.so: cannot open shared object file",
            "ncclOsDlopen(libnccl-gin.so) failed: libnccl-gin.so: cannot open shared object file",
            NO_DEVICE,
            "Failed to initialize NET plugin IB",
            SOCKET,
        ],
    ),
    (
        ("socket_fallback", "plugin_unloadable"),
        ["ncclOsDlopen(libnccl-net.so) failed: libhwloc.so.15: cannot open shared object", SOCKET],
    ),
    (("no_network", "no_plugin"), [NO_PLUGIN, "Error: network AWS Libfabric not found."]),
    (
        ("no_network", "plugin_failed"),
        ["NET/OFI No eligible providers were found", "Failed to initialize any NET plugin"],
    ),
    (("gdr_off",), [IB, "Connected all rings, use ring PXN 0 GDR 0"]),
    (("gdr_off",), [IB, via("IB/0"), via("IB/0", "send")]),
    (("gdr_off", "too_distant"), [IB, DISTANT]),
    (("gdr_off", "no_peer_memory"), [IB, "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"]),
    (
        ("gdr_off", "gdr_forbidden"),
        ["NCCL_NET_GDR_LEVEL set by environment to LOC", DISTANT, via("AWS Libfabric/1/Shared")],
    ),
]
HEALTHY = [
    ["Bootstrap : Using eth0:192.0.2.1<0>", "NET/Socket : Using [0]eth0:192.0.2.1<0>", IB],
    [NO_PLUGIN, IB, via("IB/0/GDRDMA")],
    [IB, DISTANT, via("IB/0/GDRDMA"), via("IB/0(1)/GDRDMA(PCI)/Shared", "send")],
    [IB, DISTANT, "GPU Direct RDMA Enabled for GPU 7000 / HCA 0 (distance 3 <= 4), read 0"],
    [IB, via("IB/0", "send"), via("IB/0/GDRDMA")],
    [NO_DEVICE, "NET/OFI Selected Provider is efa", via("AWS Libfabric/0/GDRDMA")],
    ["NET/OFI Selected Provider is tcp", IB, via("IB/0/GDRDMA")],
    [IB, via("IB/0/GDRDMA"), "Connected all rings, use ring PXN 0 GDR 0"],
    [IB, "Connected all rings, use ring PXN 0 GDR 1"],
    ["Failed to initialize NET plugin Libfabric", "Assigned NET plugin IB to comm", IB],
    ["Using network FastSocket", via("FastSocket/0")],
    [SOCKET, "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 1"],
    [SOCKET, "Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"],
    [SOCKET, "NET/Socket : Using [0]lo:127.0.0.1<0>", via("Socket/0")],
]


@pytest.mark.parametrize(("expected", "messages"), [*FAULTY, *((None, m) for m in HEALTHY)])
def test_nccl_lines_under_any_prefix(read, expected, messages):
    for prefix in PREFIXES:
        (training,) = read(job(*messages, prefix=prefix))
        assert verdict(training) == expected
        assert not expected or training.hosts == ("a1", "b2")
    (benchmark,) = read(nccl_log(hosts=("a1", "b2"), between=job(*messages)))
    assert verdict(benchmark) == expected


def test_sockets_count_only_between_nodes(read):
    size = "comm 0x1 rank 0 nranks {} cudaDev 0 busId 7000 - Init COMPLETE"
    one_node = job(NO_DEVICE, SOCKET, size.format(2), hosts=["a1"], gpus=2)
    for text in (
        one_node,
        one_node + "loss 0.5" + one_node,
        job(SOCKET, size.format(2), gpus=2),  # Two jobs of one node each.
        job(via("Socket/0"), hosts=["a1"])
        + job("Ring 00 : 0 -> 8 via NET/Socket/0", hosts=["a1"]),
        nccl_log(hosts=("7f3a", "7f3a"), between=job(SOCKET, hosts=["7f3a"])),
    ):
        assert not verdict(read(text)[0])
    # One node's part of a larger job.
    assert verdict(read(one_node + job(via("Socket/0"), hosts=["a1"]))[0])
    assert verdict(read(job(SOCKET, size.format(16), hosts=["a1"], gpus=8))[0])
    assert not verdict(read(job(SOCKET, size.format(8), hosts=["a1"], gpus=2))[0])


def test_a_warning_without_the_transport_is_quoted_and_is_no_fault(read):
    warned = job("NET/OFI aws-ofi-nccl initialization failed").replace("INFO", "WARN")
    (run,) = read(nccl_log(between=warned))
    assert run.network is None
    for text in (*run.notes, str(read(warned)[0])):
        assert 'initialization failed", so it may have used TCP' in text
    assert len(run.notes) == 1
    assert read(nccl_log(between=warned + job(IB)))[0].notes == []


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([NO_DEVICE, SOCKET], "socket_fallback"),
        ([nics("IB", "IB"), via("IB/{gpu}")], "gdr_off"),
        ([nics("IB"), via("IB/0/GDRDMA")], "unused_nics"),
    ],
)
def test_the_odd_host_is_named(read, messages, fault):
    good = job(nics("IB", "IB"), via("IB/{gpu}/GDRDMA"), gpus=2)
    (run,) = read(good + job(*messages, hosts=["c3"], gpus=2))
    assert (run.network.fault, run.network.only_on) == (fault, ("c3",))


@pytest.mark.parametrize(
    ("listed", "used", "gpus", "fault"),
    [
        (8 * ["IB"], "0", 8, "unused_nics"),
        (8 * ["IB"], "0", 1, None),
        (8 * ["IB"] + ["RoCE"], "{gpu}", 8, None),
        (["IB"] + 4 * ["RoCE"], "0", 8, None),
        (4 * ["IB"], "4", 4, None),  # A device of merged ports.
    ],
)
def test_nics_left_unused(read, listed, used, gpus, fault):
    (run,) = read(job(nics(*listed), via(f"IB/{used}/GDRDMA"), gpus=gpus))
    assert run.network.fault == fault


@pytest.mark.parametrize(
    ("found", "used", "expected"),
    [(4, "0", ("unused_nics", "plugin_nics")), (1, "0", None), (32, "{gpu}", None)],
)
def test_nics_that_the_ofi_plugin_leaves_unused(read, found, used, expected):
    selected = f"NET/OFI Selected provider is efa, fabric is efa (found {found} nics)"
    (run,) = read(job(selected, via(f"Libfabric/{used}/GDRDMA"), gpus=4))
    assert verdict(run) == expected


def test_one_nodes_lines_ask_for_the_node_count(read):
    text = job(NO_DEVICE, SOCKET, hosts=["a1"])
    assert "give --nodes" in str(read(text)[0])
    assert verdict(read(text, nodes=2)[0]) == ("socket_fallback", "no_device")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (ucx("INFO  ep_cfg[3]: tag(tcp/ib1 tcp/ib0);"), ("socket_fallback",)),
        (
            ucx(
                "WARN  network device 'mlx5_3:1' is not available, please use one or more",
                "INFO    ucp_context_0 inter-node cfg#1 tag(tcp/eth0) ka(ud_mlx5/mlx5_0:1)",
            ),
            ("socket_fallback", "ucx_unavailable"),
        ),
        (ucx("INFO  inter-node cfg#1 tag(rc_mlx5/mlx5_0:1 tcp/eth0)"), None),
        (
            ucx(
                "INFO  inter-node cfg#1 tag(dc_mlx5/mlx5_0:1)", "INFO  inter-node cfg#0 am(tcp/e0)"
            ),
            None,
        ),
        ("[0] MPI startup(): shm and tcp data transfer modes\n", ("socket_fallback",)),
        (ucx("INFO  ep_cfg[2]: tag(sysv/memory cma/memory tcp/ib1)"), None),
        (ucx("INFO  ucp_context_0 intra-node cfg#1 tag(tcp/lo)"), None),
        (
            "[0] MPI startup(): libfabric provider: tcp;ofi_rxm\n",
            ("socket_fallback", "tcp_provider"),
        ),
        (
            "[a1:7] mtl_ofi_component.c:343: mtl:ofi:provider: sockets\n",
            ("socket_fallback", "tcp_provider"),
        ),
        (
            "PE 0: MPICH CH4 OFI netmod using tcp;ofi_rxm provider (domain_name=hsn0)\n",
            ("socket_fallback", "tcp_provider"),
        ),
        ("PE 0: MPICH CH4 OFI netmod using cxi provider (domain_name=cxi0)\n", None),
        (OPENED.format("shm") + OPENED.format("192.0.2.0/24"), ("socket_fallback",)),
        (OPENED.format("192.0.2.0/24") + OPENED.format("efa-direct"), None),
        ("[0] MPI startup(): libfabric provider: verbs;ofi_rxm\n", None),
        (
            "libfabric:core:core:ofi_register_provider():468<info> registering provider: tcp\n",
            None,
        ),
    ],
)
def test_mpi_lines(read, lines, expected):
    assert verdict(read(lines + osu_log(), ranks=4, nodes=2)[0]) == expected
    # The MPI that only starts nccl-tests may use what it likes.
    assert read(lines + nccl_log())[0].network is None


def test_each_test_of_a_file_has_its_own_network(read):
    text = "".join(nccl_log(between=job(name)) for name in (IB, SOCKET, IB))
    assert [run.network.transport for run in read(text)] == ["IB", "Socket", "IB"]


def test_a_jobs_log_may_be_huge_or_hold_anything(read, monkeypatch):
    monkeypatch.setattr(registry, "MAX_FILE_BYTES", 500)
    monkeypatch.setattr(job_log, "_PIECE_CHARS", 100)
    text = "step 1\r" * 100 + job(NO_DEVICE, SOCKET)
    for data in (text, text.encode("utf-16"), b"\0\xff\n" + job(NO_DEVICE, SOCKET).encode()):
        assert verdict(read(data)[0]) == ("socket_fallback", "no_device")
    assert "over 500 B" in str(read("step 1\n" * 100)[0])
