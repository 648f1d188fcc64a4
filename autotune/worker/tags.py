"""Named, nested regions of time inside a collective."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Tags:
    """`with tags("round 1"):` times a region. While they are off, that does nearly nothing."""

    def __init__(self, mark: Callable[[], Any], between_us: Callable[[Any, Any], float]) -> None:
        self._mark, self._between_us = mark, between_us
        self.are_on = False
        self._log: list[tuple[str | None, Any]] = []

    def __call__(self, name: str) -> Tags:
        if self.are_on:
            self._log.append((name, self._mark()))
        return self

    def __enter__(self) -> None:
        """The region began when it was named."""

    def __exit__(self, *_: object) -> None:
        if self.are_on:
            self._log.append((None, self._mark()))

    def collect(self) -> list[dict[str, float]]:
        """For each outermost region since the last time: microseconds by path, itself as ""."""
        outermost: list[dict[str, float]] = []
        entered: list[tuple[str, Any]] = []
        for name, mark in self._log:
            if name is not None:
                outermost += [] if entered else [{}]
                entered.append((name, mark))
                continue
            path = "/".join(label for label, _ in entered[1:])
            elapsed_us = self._between_us(entered.pop()[1], mark)
            outermost[-1][path] = outermost[-1].get(path, 0.0) + elapsed_us
        self._log.clear()
        return outermost
