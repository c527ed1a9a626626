"""Each program of cases.toml behaves as it does untraced, and sonde's figures for it are right."""

import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from harness import build, check_consistent

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
VARIANTS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O2", "-O0", "-Os")]
FOR_CXX = {"gcc": "g++", "clang": "clang++"}
SUMMED = ("calls", "returns", "total_ns", "self_ns")


def variants(case):
    """The (compiler, level) pairs that suit a case, gcc -O2 first."""
    if case["sources"][0].endswith((".go", ".rs")):
        return [(None, "")]
    suitable = ((case.get("compiler", compiler), level) for compiler, level in VARIANTS
                if level != "-O0" or not case.get("optimised"))
    return list(dict.fromkeys(suitable))


def matrix():
    """`make test` builds each case at -O2 and in one other way; `make soak` does it all."""
    for number, (name, case) in enumerate(CASES.items()):
        first, *others = variants(case)
        for variant in [first, *others]:
            label = "-".join(filter(None, [name, variant[0]])) + variant[1]
            if variant == first or variant == others[number % len(others)]:
                yield pytest.param(name, *variant, 1, id=label)
            yield pytest.param(name, *variant, 10, id=f"{label}-x10", marks=pytest.mark.soak)


def install(lab, case, compiler, level):
    """Build the case's program and libraries, and put them in the lab."""
    flags = [*level.split(), *case.get("flags", "").split()]
    for name, recipe in case.get("libraries", {}).items():
        source, *more = recipe.split()
        library = build(source, cc=compiler, name=name,
                        flags=[level, "-shared", "-fPIC", f"-Wl,-soname,{name}", *more])
        lab.copy(library)
        if case.get("link"):
            flags += [library, "-Wl,-rpath,$ORIGIN"]
    if case["sources"][0].endswith(".cc"):
        compiler = FOR_CXX[compiler]
    lab.copy(build(*case["sources"], cc=compiler, flags=flags), "target")


def run_untraced(lab, case, command):
    status = case.get("status", 0)
    target = lab.start(*command)
    if "attach" in case:
        target.work()
    return target.finish(status if status <= 128 else 128 - status)


def run_traced(lab, case, command, engine):
    """Returns the process that has the program's output, and the report."""
    arguments = ["--engine", engine, *case.get("options", []),
                 *case.get("functions", case["expect"])]
    if "attach" not in case:
        return lab.traced("time", *arguments, "--", *command, status=case.get("status", 0))
    target = lab.target(*command)
    tracer = lab.attach(target, "time", *arguments)
    target.work()
    if case["attach"] == "exit":
        target.finish()
        tracer.finish()
    report = tracer.report()
    return target.finish(), report


def check_figures(case, report, stderr):
    expect = dict(case["expect"])
    for name, calls, returns in re.findall(r"^expect (\S+) (\d+) (\d+)$", stderr, re.MULTILINE):
        expect[name] = {"calls": int(calls), "returns": int(returns)}
    called = [entry for entry in report["functions"] if entry["calls"] or entry["returns"]]
    problems = [f"{entry['name']}: unexpected calls" for entry in called
                if not any(fnmatchcase(entry["name"], glob) for glob in expect)]
    for glob, figures in expect.items():
        assert figures, f"the program did not state its calls of {glob}"
        entries = [entry for entry in called if fnmatchcase(entry["name"], glob)]
        for key, wanted in figures.items():
            low, high = wanted if isinstance(wanted, list) else (wanted, wanted)
            values = [entry[key] for entry in entries]
            problems += [f"{glob}: {key} is {value}, expected {wanted}"
                         for value in ([sum(values)] if key in SUMMED else values)
                         if not low <= value <= high]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("name, compiler, level, repeats", matrix())
def test_case(lab, engine, name, compiler, level, repeats):
    case = CASES[name]
    command = ["./target", *case.get("arguments", [])]
    install(lab, case, compiler, level)
    untraced = run_untraced(lab, case, command)
    for _ in range(repeats):
        install(lab, case, compiler, level)  # One program deletes itself.
        traced, report = run_traced(lab, case, command, engine)
        assert traced.stdout == untraced.stdout
        check_consistent(report, engine)
        check_figures(case, report, traced.stderr)
