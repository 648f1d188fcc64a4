"""Several sets of rules in one file. tests/comparison/in_job has ranks that agree on turns."""

import ctypes
import json
import threading

import pytest

from autotune.libraries.nccl.rules import file_of_sets
from tests.support.nccl import Communicator, NcclError, rule


@pytest.fixture
def held(use_rules, own_plugin):
    """A communicator whose step is two calls, while the ranks agree."""
    use_rules().write_text(file_of_sets([[], [rule(channels=4)], [rule(channels=2)]]))
    with Communicator(own_plugin) as communicator:
        communicator.library.autotune_end_step.restype = ctypes.c_char_p
        assert [communicator.call("allreduce", size).changed for size in (8, 16)] == [False] * 2
        assert json.loads(communicator.library.autotune_end_step(ctypes.c_size_t(1)))["held"]
        yield communicator


def follow(communicator, *sets):
    communicator.library.autotune_follow(0, bytes(sets), ctypes.c_size_t(len(sets)))
    communicator.library.autotune_release()


def test_only_a_steps_own_calls_are_switched_and_move_the_schedule_on(held):
    follow(held, 1, 200, 2)
    sizes = [8, 4, 16, 8, 16, 16, 8, 16, 8, 16]
    channels = [4, 0, 4, 0, 0, 0, 2, 2, 0, 0]

    assert [held.call("allreduce", size).channels for size in sizes] == channels
    step = json.loads(held.library.autotune_end_step(ctypes.c_size_t(0)))
    assert (step["usual"], step["places"], step["left"]) == (0, [0, 3], 0)


def test_another_threads_call_waits_for_the_decision(held):
    choices = []
    thread = threading.Thread(target=lambda: choices.append(held.call("allreduce", 8)))
    thread.start()
    thread.join(0.05)
    follow(held, 1)
    thread.join()

    assert choices[0].channels == 4


def test_a_step_that_another_thread_ends_meanwhile_changes_nothing(held):
    held.library.autotune_end_step(ctypes.c_size_t(0))
    follow(held, 1, 2)

    assert [held.call("allreduce", size).channels for size in (8, 16, 8)] == [4, 4, 2]


@pytest.mark.parametrize(
    "text",
    [
        file_of_sets([[rule()]] * 9),
        file_of_sets([[], [rule()]]).replace("rules 3", "rules 2"),
        file_of_sets([[], [rule()]]).replace("tree", "ring"),
    ],
    ids=["too many sets", "an older version", "an edited set"],
)
def test_a_bad_file_of_sets_fails_the_start(text, use_rules):
    use_rules().write_text(text)
    with pytest.raises(NcclError):
        Communicator()
