"""Run `autotune tune` as a child process."""

import os
import subprocess
import sys
import tempfile

from autotune.tui.request import TuneRequest

_OUTPUT_BYTES = 2**16


class Tuner:
    def __init__(self, request: TuneRequest) -> None:
        arguments = request.arguments()
        self.out = request.out
        self.was_stopped = False
        # A pipe would stall the run when full, and break it when the interface ends.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "autotune", *arguments],
            env={**os.environ, "COLUMNS": "76", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Otherwise a hang-up would kill it before `stop` can.
        )

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    @property
    def is_running(self) -> bool:
        return self.exit_status is None

    def output(self) -> list[str]:
        """The last lines that it printed."""
        file = self._output.fileno()
        start = max(os.fstat(file).st_size - _OUTPUT_BYTES, 0)
        return os.pread(file, _OUTPUT_BYTES, start).decode(errors="replace").splitlines()

    def error(self) -> str | None:
        """How it failed, with the last line that it printed."""
        if self.was_stopped or not self.exit_status:
            return None
        last = next(filter(str.strip, reversed(self.output())), "nothing")
        return f"Status {self.exit_status}, after: {last}"

    def stop(self) -> None:
        """Send SIGTERM, on which it ends its ranks and writes a profile of what is confirmed."""
        if self.is_running and not self.was_stopped:
            self.was_stopped = True
            self._process.terminate()

    def close(self) -> None:
        self.stop()
        self._process.wait()
        self._output.close()
