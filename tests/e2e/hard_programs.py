"""Builds and runs the programs that cases.toml describes."""

import re
import tomllib
from pathlib import Path

from harness import build

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
VARIANTS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O2", "-O0", "-Os")]
FOR_CXX = {"gcc": "g++", "clang": "clang++"}


def variants(case):
    """The (compiler, level) pairs that suit a case, gcc -O2 first."""
    if case["sources"][0].endswith((".go", ".rs")):
        return [(None, "")]
    suitable = ((case.get("compiler", compiler), level) for compiler, level in VARIANTS
                if level != "-O0" or not case.get("optimised"))
    return list(dict.fromkeys(suitable))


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


def expected(case, stderr):
    """The case's figures as {glob: {figure: (low, high)}}, with the counts that its run stated."""
    expect = dict(case["expect"])
    for name, calls, returns in re.findall(r"^expect (\S+) (\d+) (\d+)$", stderr, re.MULTILINE):
        expect[name] = {"calls": int(calls), "returns": int(returns)}
    assert all(expect.values()), f"the program did not state all of its calls: {expect}"
    return {glob: {key: wanted if isinstance(wanted, list) else (wanted, wanted)
                   for key, wanted in figures.items()} for glob, figures in expect.items()}
