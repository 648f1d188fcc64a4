"""What the backends of all MPI libraries share."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar

from autotune.backends.live import LiveBackend
from autotune.backends.probe import Facts
from autotune.backends.runner import LiveRunner
from autotune.core.cell import COLLECTIVES, Cell, Scale
from autotune.core.errors import AutotuneError, InputError
from autotune.core.library import traits_of
from autotune.core.measurement import CallVariant
from autotune.core.space import SpaceEntry
from autotune.profile.target import check_name

# glibc keeps 128 KiB at the top of any heap, which holds the temporaries of smaller calls.
_LEAST_FAULTING_BYTES = 8 * 1024


class MpiBackend(LiveBackend):
    algorithms: ClassVar[Mapping[str, Collection[str]]]
    """By collective, the names that any version of the library has."""
    how_to_install: ClassVar[str]
    in_place_collectives = tuple(c for c in COLLECTIVES if c not in ("broadcast", "sendrecv"))
    other_element_bytes = 8

    def check_space(self) -> None:
        for collective, entries in self.space.per_call.items():
            known = self.algorithms.get(collective, ())
            for entry in entries:
                check_name(f"{collective} algorithm", entry.algorithm, known)

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        if "cannot load MPI library" in detail:
            return InputError("mpi4py found no MPI library.", self.how_to_install)
        return super().explain_failed_start(scale, detail)

    def check_library(self, facts: Facts) -> None:
        if not facts.library.startswith(f"{self.name}-"):
            cause = f"mpi4py loads {facts.library}, which is not {traits_of(self.name).title}."
            raise InputError(cause, self.how_to_install)


class MpiRunner(LiveRunner):
    @abstractmethod
    def is_forced(self, collective: str) -> bool:
        """Whether the site has chosen the collective's algorithm itself."""

    @abstractmethod
    def has_algorithm(self, collective: str, name: str) -> bool:
        """Whether this build has an algorithm, in a way that a rule can select."""

    def _has(self, collective: str, entry: SpaceEntry) -> bool:
        return entry.is_in(self.facts.library) and self.has_algorithm(collective, entry.algorithm)

    def can_run(self, collective: str, entry: SpaceEntry) -> bool:
        return self._has(collective, entry) and not self.is_forced(collective)

    def variants(self, cell: Cell) -> list[CallVariant]:
        can_fault = self.facts.machine["glibc_malloc"] and cell.bytes >= _LEAST_FAULTING_BYTES
        fresh = [CallVariant.FRESH_HEAP] if can_fault else []
        return [*fresh, *super().variants(cell)]

    def library_notes(self) -> Iterator[str]:
        for name in self.spec.collectives or self.backend.collectives:
            listed = self.backend.space.per_call.get(name, [])
            if listed and self.is_forced(name):
                yield f"The site forces an algorithm for {name}, so it stays."
            if lacking := [entry.algorithm for entry in listed if not self._has(name, entry)]:
                yield f"{self.facts.library} lacks {', '.join(lacking)} for {name}: skipped."
