"""The share of functions whose entry and every exit are jumps, by `sonde list`."""

from collections.abc import Iterator

from harness import Lab
from real_files import REAL_FILES, jump_percent

from bench.measuring import Figure


def measure(lab: Lab) -> Iterator[Figure]:
    for path in REAL_FILES:
        yield Figure(path.name, jump_percent(lab, path), "%", at_least=99)
