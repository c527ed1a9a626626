"""Runs programs/calls.c, whose subject() is the function that every cost per call is of."""

import re
from pathlib import Path

from harness import SONDE, Lab

from bench.measuring import program


def install(lab: Lab) -> Path:
    """The lab's own copy, which also holds 10,000 functions named many_NNNN."""
    return Path(lab.copy(program("calls.c", "many.S")))


def ns_per_call(lab: Lab, *command: object, user: bool = False) -> float:
    """Runs a command that runs the program, and returns what the program measured."""
    process = lab.run(*command, timeout_s=300, user=user)
    found = re.search(r"ns per call: (\S+)", process.stdout)
    assert found, f"no figure from {process}"
    return float(found[1])


def timed_by_sonde(*arguments: str) -> list[object]:
    """The start of a command that times subject(); the program's own words follow."""
    return [SONDE, "time", "subject", *arguments, "--"]
