"""The limit on silence, on a simulated clock."""

from types import SimpleNamespace

import pytest

from autotune.backends import remote as watchdog

STEP_S = 0.2


class Launch:
    """Silent processes. Each gets a share of a core, or with None is asleep."""

    def __init__(self, monkeypatch, limit_s, *shares):
        self.now_s, self._shares = 0.0, shares
        monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: self.now_s))
        self.watchdog = watchdog.Watchdog(limit_s)

    def cpu_use(self):
        return {n: (s is not None, self.now_s * (s or 0)) for n, s in enumerate(self._shares)}

    def poll(self, after_s=STEP_S):
        self.now_s += after_s
        return self.watchdog.has_expired(self)

    def seconds_until_ended(self):
        start_s = self.now_s
        while not self.poll():
            assert self.now_s < 1000
        return self.now_s - start_s


@pytest.mark.parametrize(
    ("limit_s", "shares", "ended_s"),
    [
        (3, [None, None], 3),
        (3, [None, 1.0, 2.0], 3),
        (3, [None, 1.0, 0.1], 1.6 + 1.4 / 0.1),
        (3, [0.0], 33),
        (60, [0.0], 120),
    ],
    ids=["asleep", "spinning", "a tenth of a core", "starved", "starved with a long limit"],
)
def test_load_lengthens_the_limit_but_only_so_far(monkeypatch, limit_s, shares, ended_s):
    launch = Launch(monkeypatch, limit_s, *shares)
    assert launch.seconds_until_ended() == pytest.approx(ended_s + 0.1, abs=0.31)
    launch.watchdog.reset()
    assert launch.seconds_until_ended() == pytest.approx(ended_s + 0.1, abs=0.31)


def test_a_pause_of_the_tuner_is_no_silence(monkeypatch):
    launch = Launch(monkeypatch, 3, None)

    assert not launch.poll(after_s=600)
    assert launch.watchdog.is_catching_up() and launch.watchdog.paused_s == 600
    assert launch.seconds_until_ended() == pytest.approx(3, abs=0.3)
    assert not launch.watchdog.is_catching_up()
