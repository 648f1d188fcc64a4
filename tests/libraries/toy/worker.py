import json
import os
import time
from pathlib import Path

from mpi4py import MPI

from autotune.worker.mpi import MpiCollective, MpiWorker

DELAY_S = 0.16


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
        self._delay_s = DELAY_S / choice.get("lanes", 1)
        super().select(arm)

    def _bind(self, comm, send, receive):
        call, arguments = super()._bind(comm, send, receive)
        return lambda *given: time.sleep(self._delay_s) or call(*given), arguments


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
