import json
import os
from pathlib import Path

import numpy as np
from mpi4py import MPI

from autotune.worker.mpi import MpiCollective, MpiWorker

CALL_US = 160.0


def ruled_choice(size):
    """What the library chooses for a call, as it would inside any program."""
    path = os.environ.get("TOY_RULES")
    for ranks, low, high, choice in json.loads(Path(path).read_text()) if path else []:
        if ranks == MPI.COMM_WORLD.size and low <= size <= high:
            return choice
    return {}


class ToyCollective(MpiCollective):
    def select(self, arm):
        choice = arm["choice"] if arm["kind"] == "forced" else {}
        if arm["kind"] == "deployed":
            choice = ruled_choice(self._send.nbytes)
        self._call_us = CALL_US / choice.get("lanes", 1)
        super().select(arm)

    def time_us(self, calls, warm_up):
        """Make the calls, but report their choice's time, which no load can move."""
        return np.full_like(super().time_us(calls, warm_up), self._call_us)


class ToyWorker(MpiWorker):
    def version(self):
        return "toy-1.0"

    def configure(self, options):
        pass

    def facts(self):
        return {"worker": Path(__file__).parents[3].name}

    def prepare(self, collective, size, variant=""):
        return ToyCollective(self, collective, size, variant)


def connect():
    return ToyWorker(MPI.COMM_WORLD.Dup())
