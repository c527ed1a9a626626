"""What the topics share: figures, their programs, and runs that alternate."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import build

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Figure:
    """One row of a table. The value is None where a peer cannot run on this machine."""

    name: str
    value: float | None
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def met(self) -> bool | None:
        """None if there is no goal, or no value to hold to it."""
        if self.value is None:
            return None
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least

    def measured(self) -> str:
        return "not run" if self.value is None else self._quantity(self.value)

    def goal(self) -> str:
        verdict = {True: " met", False: " MISSED", None: ""}[self.met()]
        if self.at_most is not None:
            return f"<= {self._quantity(self.at_most)}{verdict}"
        return "" if self.at_least is None else f">= {self._quantity(self.at_least)}{verdict}"

    def _quantity(self, value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"
        return number + (self.unit if self.unit in ("x", "%") else f" {self.unit}")


def ratio(value: float | None, base: float | None, scale: float = 1) -> float | None:
    return None if value is None or not base else scale * value / base


def program(*sources: str, flags: str = "") -> Path:
    """Builds sources from bench/programs. They may include tests/programs/check.h."""
    return Path(build(*(PROGRAMS / source for source in sources), flags=flags))


def in_turn(runs: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Takes the runs in turn, so that a machine's drift reaches all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for number in range(rounds):
        for name in reversed(list(runs)) if number % 2 else list(runs):
            samples[name].append(runs[name]())
    return samples


def medians(runs: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in in_turn(runs, rounds).items()}


def fastest(runs: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """For the moments when no other virtual machine shares the core."""
    return {name: min(values) for name, values in in_turn(runs, rounds).items()}


def elapsed_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)
