#!/usr/bin/env bash
# Runs a command on the first of two emulated hosts that four 500 Mbit/s links join.
#
#   examples/four_rails/network.sh COMMAND...
#
# The command gets FOUR_RAILS_CLUSTER, a cluster file for these hosts, and an environment in which
# `mpiexec --host 10.77.0.1,10.77.0.2 -n 2 ...` runs over them. It needs root, iproute2 and
# Open MPI 5 with UCX. The hosts are network namespaces, removed at the end with all that ran there.
set -euo pipefail

fail() { echo "error: $1" >&2; exit 2; }
[ $# -gt 0 ] || fail "give a command: $0 COMMAND..."
[ "$(id -u)" = 0 ] || fail "making network namespaces needs root. Run this with sudo."
PATH=$PATH:/usr/sbin:/sbin
command -v ip tc >/dev/null || fail "ip and tc are missing. Install them: apt-get install iproute2"
venv=$(cd "$(dirname "$0")/../.." && pwd)/.venv/bin
command -v autotune >/dev/null || PATH=$venv:$PATH

# As the init of a PID namespace, this script takes with it all that it started and nothing else.
[ $$ = 1 ] || exec unshare --pid --fork --kill-child --mount-proc bash "$0" "$@"
mkdir -p /run/netns
mount -t tmpfs hosts /run/netns # The hosts vanish with the mount namespace.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

for n in 1 2; do
    ip netns add host$n
    ip -n host$n link set lo up
done
# Link r0 only starts the ranks. Links r1 to r4 are the rails.
for link in 0 1 2 3 4; do
    ip link add "r$link" netns host1 type veth peer name "r$link" netns host2
    for n in 1 2; do
        ip -n host$n address add "10.77.$link.$n/24" dev "r$link"
        ip -n host$n link set "r$link" up
        if [ "$link" != 0 ]; then
            tc -n host$n qdisc add dev "r$link" root tbf rate 500mbit burst 128kb latency 50ms
        fi
    done
done
sleep 1 # UCX skips a link that has not yet reported its carrier.

# Stands in for ssh: enters the host that an address belongs to, under a name of its own.
cat >"$scratch/enter" <<EOF
#!/bin/sh
while case \$1 in -*) true ;; *) false ;; esac; do shift; done
number=\${1##*.}
shift
exec ip netns exec "host\$number" unshare --uts sh -c "hostname host\$number; \$*"
EOF
chmod +x "$scratch/enter"

cat >"$scratch/cluster.yaml" <<EOF
name: four rails (network namespaces on one machine)
launcher: mpiexec
hosts: [10.77.0.1, 10.77.0.2]
ranks_per_node: ${RANKS_PER_NODE:-1}
loopback: true
EOF

export FOUR_RAILS_CLUSTER=$scratch/cluster.yaml
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_MCA_plm_ssh_agent=$scratch/enter PRTE_MCA_prte_if_include=r0
# Open MPI names its session folder by process id, which two runs of this script can share.
export PRTE_MCA_prte_tmpdir_base=$scratch
# Both hosts are the same cores, so binding would put their first ranks on one.
export PRTE_MCA_hwloc_default_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
# UCX runs over TCP only when it is told that any transport and device will do.
export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
export OMPI_MCA_btl=self OMPI_MCA_osc=^ucx
export UCX_TLS=tcp,self UCX_NET_DEVICES=r1,r2,r3,r4

ip netns exec host1 "$@"
