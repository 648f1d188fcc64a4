"""Parse, call one library function, print."""

import io
import os
import sys

from autotune.core.errors import AutotuneError


def main() -> None:
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Batch jobs often run in the C locale.
    try:
        # `run` stands in front of every training job, so it loads only the standard library.
        if arguments[:1] == ["run"]:
            from autotune.cli.run import run

            status = run(arguments[1:])
        else:
            from autotune.cli.app import dispatch

            status = dispatch(arguments)
        sys.stdout.flush()
    except AutotuneError as error:
        print(f"error: {error}", file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:
        print(f"error: {error.filename or 'output'}: {error.strerror}.", file=sys.stderr)
        status = 1
    sys.exit(status)
