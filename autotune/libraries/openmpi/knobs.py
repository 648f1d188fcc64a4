"""Which of Open MPI's launch knobs can matter in a run, and what to say of its components."""

import re
from collections.abc import Collection, Iterator, Sequence

from autotune.backends.knobs import Feature
from autotune.core.cell import Scale
from autotune.core.config import Config
from autotune.core.space import LaunchKnob
from autotune.core.system import version_tuple
from autotune.libraries.openmpi.components import Components, is_selected
from autotune.libraries.openmpi.parameters import MCA
from autotune.libraries.openmpi.site import Site

_SWITCH = re.compile(rf"{MCA}coll_([a-z]+)_(priority|enable)")
_SINGLE_COPY = (f"{MCA}smsc", f"{MCA}btl_vader_single_copy_mechanism")
_MECHANISMS = ("xpmem", "cma", "knem")
# No limit on requests that is worth trying would bind with fewer.
_WIDE_RANKS = 10
_IN_FORCE, _NOT_BUILT = "In force already", "Not in this build"
_ON_GPUS = "Could break calls with GPU buffers, which are not timed"


class Relevance:
    def __init__(
        self, site: Site, calls: Sequence[tuple[str, Scale]], keep_reductions: bool
    ) -> None:
        self._site, self._calls, self._keep_reductions = site, calls, keep_reductions
        self._components, self._machine = site.components, site.facts.machine

    def features(self, scales: Collection[Scale]) -> dict[str, Feature]:
        site, machine = self._site, self._machine
        named = site.launcher.site.get("UCX_NET_DEVICES", "all")
        devices = named.split(",") if named != "all" else machine["rdma"] or machine["nics"]
        shared_node = Feature(any(s.ranks > s.nodes for s in scales), "Each node has one rank")
        has_btl = any(name.startswith("btl_") for name in site.own["in_use"])
        return {
            "ucx": Feature(site.pml == "ucx", "UCX is not in use"),
            "several_nics": Feature(len(devices) > 1, "A node has one network device"),
            "han": Feature("han" in self._rivals(self._components), "han is not in use"),
            "shared_node": shared_node,
            "shared_memory": shared_node
            and Feature(site.pml == "ob1" and has_btl, "ob1's shared memory is not in use"),
            "vader": Feature(version_tuple(site.facts.library) < (5,), "Only before Open MPI 5.0"),
            "efa": Feature(site.pml == "cm" and machine["fabric"] == "efa", "EFA is not in use"),
            "wide_alltoall": Feature(
                any(name == "alltoall" and s.ranks >= _WIDE_RANKS for name, s in self._calls),
                f"No alltoall has {_WIDE_RANKS} ranks or more",
            ),
        }

    def why_not(self, knob: LaunchKnob, value: str) -> str | None:
        setting = knob.setting(value)
        switch = _SWITCH.fullmatch(knob.name)
        same = (
            [f"{MCA}coll_{switch[1]}_{part}" for part in ("enable", "priority")] if switch else []
        )
        if any(map(self._site.sets, [*setting, *same])):
            return "Set by the site"
        if switch:
            return self._why_not_switch(switch[1], Config(setting))
        if knob.name == f"{MCA}pml":
            return self._why_not_pml(value)
        return self._why_not_single_copy(value) if knob.name in _SINGLE_COPY else None

    def advice(self, env: Config, judged: Collection[str]) -> Iterator[str]:
        """Say of each component that keeps calls from the rules whether to turn it off."""
        before, after = self._components, self._components.under(env)
        for name, collectives in before.served(self._calls).items():
            if name == "tuned":
                continue
            switches = [f"{MCA}coll_{name}_enable", f"{MCA}coll_{name}_priority"]
            if name not in self._rivals(after):
                verdict = f"Turn {name} off: the profile does"
            elif pins := [*filter(self._site.sets, switches)]:
                verdict = f"To try {name} off, unset the site's {' and '.join(pins)}"
            elif any(variable in judged for variable in switches):
                verdict = f"Keep {name} on"
            else:
                verdict = f"This run does not show whether to turn {name} off"
            own_rules = " To tune UCC itself: --backend ucc" if name == "ucc" else ""
            yield (
                f"{verdict}. The default was measured with {name}, which serves "
                f"{', '.join(collectives)} in place of tuned and its rules.{own_rules}"
            )
        for name, collectives in after.served(self._calls).items():
            if name != "tuned" and name not in before.served(self._calls):
                yield f"With the launch knobs, {name} serves {', '.join(collectives)}."

    def _rivals(self, components: Components) -> set[str]:
        return {name for call in self._calls for name in components.rivals(*call)}

    def _why_not_switch(self, name: str, setting: Config) -> str | None:
        before, after = self._components, self._components.under(setting)
        if name not in before.names():
            return _NOT_BUILT
        is_rival, turns_on = name in self._rivals(before), after.priority(name) >= 0
        if not is_selected(before.parameters.get("coll", ""), name):
            return f"The site sets {MCA}coll"
        if is_rival and turns_on:
            return _IN_FORCE
        if not (is_rival or name in after.served(self._calls)):
            return "The component has no part in the run's collectives"
        if self._keep_reductions:
            return "Another component would change sums, against --keep-reductions"
        return _ON_GPUS if turns_on and self._site.own["gpu_buffers"] else None

    def _why_not_pml(self, name: str) -> str | None:
        site, has_fabric = self._site, bool(self._machine["rdma"])
        if name == site.pml:
            return _IN_FORCE
        if name == "cm" and self._machine["fabric"] != "efa":
            return "EFA is not in use"
        if ("mtl_ofi" if name == "cm" else f"pml_{name}") not in site.own["built"]:
            return _NOT_BUILT
        if has_fabric and all(scale.nodes == 1 for _, scale in self._calls):
            return "It could take the fabric from larger jobs, and this run is on one node"
        return _ON_GPUS if site.own["gpu_buffers"] else None

    def _why_not_single_copy(self, value: str) -> str | None:
        site, own = self._site, self._site.own
        loaded = next((name for name in _MECHANISMS if site.uses("smsc", name)), "none")
        in_force = own["in_use"].get("btl_vader_single_copy_mechanism", loaded)
        if in_force == ("none" if value.startswith("^") else value):
            return _IN_FORCE
        # Open MPI takes any that works, so with none in force the kernel allows none.
        return "No single-copy mechanism works here" if in_force == "none" else None
