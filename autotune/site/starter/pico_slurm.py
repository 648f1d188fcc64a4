"""A partition and a quality of service, from those that PICO lists for a site."""

from autotune.site.starter.descriptor import Part
from autotune.site.starter.draft import Draft


def add_partition(draft: Draft, name: str, partition: Part) -> None:
    if name:
        draft.cluster["partition"] = name
    partition.skip("is_gpu")
    if (gpus := partition.counts("gpus_per_node")) and draft.on_gpus:
        draft.cluster["gpus_per_node"] = gpus[0]
    elif (cpus := partition.counts("cpus_per_node")) and not draft.on_gpus:
        draft.cluster.setdefault("ranks_per_node", cpus[0])
    if "qos" in partition and "name" in (qos := partition.part("qos")):
        if qos.text("name") not in ("", "default"):
            draft.cluster["qos"] = qos.text("name")
    elif "qos" in partition:
        _choose_qos(draft, qos)


def choose_partition(draft: Draft, partitions: Part) -> None:
    by_name = {name: partitions.part(name) for name in partitions.names()}
    suited = sorted(by_name, key=lambda name: by_name[name].flag("is_gpu") != draft.on_gpus)
    chosen = draft.cluster.get("partition") or next(iter(suited), "")
    if others := [name for name in by_name if name != chosen]:
        draft.note(f"Chose the partition {chosen}. The others are: {', '.join(others)}.")
    for name in others:
        by_name[name].skip(*by_name[name].names())
    if chosen in by_name:
        add_partition(draft, chosen, by_name[chosen])
    draft.note("PICO's files name no Slurm account: add yours to cluster.yaml.")


def _choose_qos(draft: Draft, offers: Part) -> None:
    """Choose the first QOS that allows the test's nodes, preferring one that is a default."""
    by_name = {name: offers.part(name) for name in offers.names()}
    nodes, allowed = max(draft.spec.get("nodes", [0])), []
    for name, qos in by_name.items():
        limits = qos.part("nodes_limit")
        least, most = limits.counts("min") or [1], limits.counts("max") or [nodes]
        if not nodes or least[0] <= nodes <= most[0]:
            allowed.append(name)
    allowed.sort(key=lambda name: by_name[name].flag("required"))
    chosen = draft.cluster.get("qos") or next(iter(allowed), None)
    if chosen is None and by_name:
        draft.note(f"No quality of service allows a job of this node count ({nodes}).")
    for name, qos in by_name.items():
        if name == chosen and qos.flag("required"):
            draft.cluster["qos"] = name
        qos.skip(*(["time_limit"] if name == chosen else qos.names()))
