from autotune.backends.live import LiveBackend
from autotune.backends.runner import LiveRunner


class ToyRunner(LiveRunner):
    def fingerprint(self):
        return {"worker": self.own["worker"]}

    def choice(self, cell, config):
        return dict(config)


class ToyBackend(LiveBackend):
    name = "toy"
    collectives = ("allreduce",)

    def runner(self, dispatcher, facts):
        return ToyRunner(self, dispatcher, facts)


BACKEND = ToyBackend
