"""Processor time is counted here, so a busy machine changes nothing."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from autotune.tui.watching import Pause


@pytest.fixture(autouse=True)
def no_collection():
    """It would be charged to whichever step it fell in."""
    gc.disable()
    yield
    gc.enable()


def work(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return seconds


def test_expensive_steps_lengthen_the_pause_up_to_a_limit():
    pause = Pause()
    assert pause.seconds == 2
    assert [pause.count(work, 0.05), pause.count(work, 0.05)] == [0.05, 0.05]
    assert 4.9 < pause.seconds < 30
    pause.count(work, 0.6)
    assert pause.seconds == 30


def test_other_work_during_a_poll_does_not_freeze_the_screen():
    pause = Pause()
    with ThreadPoolExecutor() as drawing:
        pause.count(drawing.submit(work, 0.3).result)
    assert pause.seconds == 2
