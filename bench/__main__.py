"""Runs the benchmarks, and prints their figures as Markdown tables."""

import argparse
import contextlib
import importlib
import os
import pkgutil
import platform
import re
import sys
from pathlib import Path

from harness import Lab

from bench import topics
from bench.measuring import Figure


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
            f"Linux {platform.release()}; load average {os.getloadavg()[0]:.1f} at the start")


def print_row(*cells: str) -> None:
    print("| {:<66} | {:>12} | {:<18} |".format(*cells), flush=True)


def run_topic(name: str) -> list[Figure]:
    module = importlib.import_module(f"bench.topics.{name}")
    print(f"\n{module.__doc__}\n")
    print_row("Figure", "Measured", "Goal")
    print_row("-" * 66, "-" * 11 + ":", "-" * 18)
    figures = []
    with contextlib.closing(Lab()) as lab:
        for figure in module.measure(lab):
            print_row(figure.name, figure.measured(), figure.goal())
            figures.append(figure)
    return figures


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(topics.__path__)]
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(known))
    chosen = parser.parse_args().topics or known
    if unknown := set(chosen) - set(known):
        parser.error(f"no topic is named {', '.join(unknown)}; there are {', '.join(known)}")

    print(describe_machine())
    figures: list[Figure] = []
    broken = []
    for name in chosen:
        try:
            figures += run_topic(name)
        except AssertionError as error:
            print(f"{name} broke off: {error}", file=sys.stderr)
            broken.append(name)
    verdicts = [figure.met() for figure in figures]
    print(f"\n{verdicts.count(True)} goals met, {verdicts.count(False)} missed")
    return 1 if broken else 0


sys.exit(main())
