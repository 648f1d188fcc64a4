"""Registers the toy library in every Python process that has this folder on its PYTHONPATH."""

from autotune.core.library import LIBRARIES

LIBRARIES["toy"] = "tests.libraries.toy"
