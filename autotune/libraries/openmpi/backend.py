"""Live Open MPI, through mpi4py."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from autotune.backends.base import Batch
from autotune.backends.live import LiveBackend
from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import AutotuneError, InputError, not_known
from autotune.core.measurement import Measurement, Status
from autotune.core.space import Algorithm
from autotune.launchers.base import local_cores
from autotune.launchers.mpiexec import INSTALL_MPI
from autotune.libraries.openmpi.rules import (
    NEED_COMMUTATIVE,
    TUNED,
    choice_for,
    needs_matching_counts,
)

_TUNED_PRIORITY = 30
_HAN_PRIORITY = "OMPI_MCA_coll_han_priority"
_SERVED_BY_HAN = ("allreduce", "allgather", "broadcast", "reduce", "gather", "scatter")


class OpenMpi(LiveBackend):
    name = "openmpi"
    collectives = tuple(TUNED)

    def check_space(self) -> None:
        for collective, entries in self.space.per_call.items():
            known = TUNED[collective].algorithms if collective in TUNED else ()
            for entry in entries:
                if entry.algorithm not in known:
                    raise InputError(not_known(f"{collective} algorithm", entry.algorithm, known))

    def suggested_ranks(self) -> list[int]:
        cores = local_cores()
        return [2, 4] if cores <= 4 else [cores // 2, cores]

    def options(self, batch: Batch) -> dict[str, Any]:
        # Even where the site has dynamic rules on, the default must not obey the deployed file.
        uses_rules = bool(self.facts.get("uses_rules")) and not batch.deployed
        site = {"site_uses_rules": uses_rules} if self.facts else {}
        return {"names": {collective: tuned.name for collective, tuned in TUNED.items()}, **site}

    def setting(self, cell: Cell, config: Config) -> dict[str, Any]:
        return choice_for(cell.collective, config)._asdict()

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        if "cannot load MPI library" in detail:
            return InputError(f"mpi4py found no MPI library. {INSTALL_MPI}")
        if re.search(r"(opal|orte|mpi)_init", detail, re.IGNORECASE):
            detail += (
                ". If the launcher belongs to another MPI than the one that mpi4py loads, set "
                'MPI4PY_LIBMPI to its library, or "mpiexec" in the cluster file.'
            )
        return super().explain_failed_start(scale, detail)

    def fingerprint(self) -> dict[str, str]:
        if not self.library.startswith("openmpi-"):
            raise InputError(f"mpi4py loads {self.library}, which is not Open MPI. {INSTALL_MPI}")
        if self.facts["rules_path"]:
            raise InputError(
                f"this site already gives Open MPI a rules file ({self.facts['rules_path']}), and "
                "it reads only one. To tune anew, unset coll_tuned_dynamic_rules_filename."
            )
        self._note_what_is_left_out()
        ucx = {"ucx": self.facts["ucx"]} if self.facts["pml"] == "ucx" else {}
        return {"pml": self.facts["pml"], **ucx, "cpu": self.facts["machine"]["cpu"]}

    def features(self) -> set[str]:
        machine, named = self.facts["machine"], self.launcher.site.get("UCX_NET_DEVICES", "all")
        devices = named.split(",") if named != "all" else machine["rdma"] or machine["nics"]
        present = {
            "ucx": self.facts["pml"] == "ucx",
            "several_nics": len(devices) > 1,
            "han": any(self._has_han(scale, DEFAULT) for scale in self.scales()),
        }
        return {name for name, is_present in present.items() if is_present}

    def _has_han(self, scale: Scale, env: Config) -> bool:
        settings = {**self.launcher.site, **env}
        han = _priority(settings.get(_HAN_PRIORITY), self.facts["han_priority"] or 0)
        tuned = _priority(settings.get("OMPI_MCA_coll_tuned_priority"), _TUNED_PRIORITY)
        # han steps aside on one node, and with one rank on each.
        return (
            self.facts["han_priority"] is not None
            and han > tuned
            and 1 < scale.nodes < scale.ranks
        )

    def _served_by_han(self) -> str:
        asked = self.spec.collectives or self.collectives
        return ", ".join(c for c in asked if c in _SERVED_BY_HAN and "han" in self.features())

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        """Where han serves, all of a cell's candidates are unavailable at once, and untried.

        The worker's test for `tuned` crashes han 5.0, which sets itself up through `tuned`.
        """
        if batch.deployed or not self._has_han(batch.scale, batch.env):
            yield from super().launch(batch)
            return
        closed = {
            t.cell for t in batch.trials if t.candidates and t.cell.collective in _SERVED_BY_HAN
        }
        trials = [replace(t, candidates=()) if t.cell in closed else t for t in batch.trials]
        for results in super().launch(replace(batch, trials=trials)):
            cell, detail = results[0].cell, "han serves this collective"
            yield results + [
                Measurement(cell=cell, config=config, status=Status.UNAVAILABLE, detail=detail)
                for config in self.candidates(cell) * (cell in closed)
            ]

    def advice(self, env: Config) -> list[str]:
        if not (served := self._served_by_han()):
            return []
        verdict = "Turn han off: the profile does" if _HAN_PRIORITY in env else "Keep han on"
        return [
            f"{verdict}. The default was measured with han, which serves {served} on several "
            "nodes and follows no rules."
        ]

    def _note_what_is_left_out(self) -> None:
        for collective in self.spec.collectives or self.collectives:
            if collective in self.facts["forced"]:
                self.notes.append(f"The site forces an algorithm for {collective}, so it stays.")
            listed = self.space.per_call.get(collective, [])
            if lacking := [a.algorithm for a in listed if not self._is_offered(collective, a)]:
                self.notes.append(
                    f"{self.library} lacks {', '.join(lacking)} for {collective}: skipped."
                )

    def _is_offered(self, collective: str, algorithm: Algorithm) -> bool:
        """Whether the library has it, under the id that our rules file would write."""
        our_id = TUNED[collective].algorithms.index(algorithm.algorithm) + 1
        offered = self.facts["algorithms"][collective]
        return algorithm.is_in(self.library) and offered.get(algorithm.algorithm) == our_id

    def _is_safe(self, collective: str, algorithm: Algorithm) -> bool:
        # A user's own space may leave the hazard out, so the known ones count regardless.
        risky = algorithm.hazards or algorithm.algorithm in NEED_COMMUTATIVE.get(collective, ())
        return self.spec.assume_commutative or not risky

    def offered(self, cell: Cell) -> list[Config]:
        if cell.collective in self.facts["forced"]:
            return []
        return [
            config
            for algorithm in self.space.per_call.get(cell.collective, [])
            if self._is_offered(cell.collective, algorithm)
            and self._is_safe(cell.collective, algorithm)
            for config in algorithm.configs(cell, self.element_bytes)
        ]

    def why_no_rule(self, cell: Cell) -> str | None:
        if self.spec.assume_matching_counts or not needs_matching_counts(
            cell.collective, cell.ranks
        ):
            return None
        return (
            "The search saw possible gains in gather or scatter. They get no rule, because Open "
            "MPI's rules for these can hang a correct program: see --assume-matching-counts in "
            "the manual."
        )


def _priority(setting: object, otherwise: int) -> int:
    return int(str(setting)) if re.fullmatch(r"-?\d+", str(setting)) else otherwise
