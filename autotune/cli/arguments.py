"""The argument parser of the commands that also run from a bundle, where there is no Typer."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import NoReturn

from autotune.core.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, usage: str, description: str, epilog: str | None = None) -> None:
        """The epilog is printed as it is written, so wrap it at 80 columns."""
        super().__init__(
            usage=usage,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Use: {' '.join(str(self.usage).split())}")


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The words before the first `--`, and the job's command behind it."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:split], arguments[split + 1 :]


def count_of(noun: str, least: int = 1) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f'"{text}" is not a number of {noun}')
        return int(text)

    return count
