from autotune.worker.machine import link_gbps


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def test_the_link_is_the_active_rdma_ports_or_else_the_fastest_real_interface(tmp_path):
    assert link_gbps(str(tmp_path)) is None
    write(tmp_path / "net/veth0", operstate="up", speed=10000)
    write(tmp_path / "net/eth0", operstate="up", speed=-1, device="")
    write(tmp_path / "net/eth1", operstate="down", speed=100000, device="")
    assert link_gbps(str(tmp_path)) is None
    write(tmp_path / "net/eth2", operstate="up", speed=2500, device="")
    assert link_gbps(str(tmp_path)) == 2.5

    def port(name, state, layer, rate):
        write(tmp_path / "infiniband" / name / "ports/1", state=state, link_layer=layer, rate=rate)

    port("mlx5_0", "4: ACTIVE", "Ethernet", "100 Gb/sec (4X EDR)")
    assert link_gbps(str(tmp_path)) == 100
    port("mlx5_1", "4: ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)")
    port("mlx5_2", "4: ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)")
    port("mlx5_3", "1: DOWN", "InfiniBand", "10 Gb/sec (4X SDR)")
    assert link_gbps(str(tmp_path)) == 400
