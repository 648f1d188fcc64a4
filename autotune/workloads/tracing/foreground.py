"""Running a command as the shell would have: same terminal, same output, same status."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from autotune.core.errors import InputError

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_in_foreground(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Wait for the command whatever signal comes, so that its trace can still be collected."""
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        raise InputError(
            f'cannot run "{command[0]}": {error.strerror}. Check its name and PATH.'
        ) from None

    def pass_on(number: int, _: object) -> None:
        # The terminal has sent Ctrl-C to the job too, and a second makes launchers quit uncleanly.
        if number != signal.SIGINT or not _has_the_terminal():
            process.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _has_the_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
