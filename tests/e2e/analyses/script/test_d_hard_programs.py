"""The programs of cases.toml behave as they do untraced under a script too, with exact counts."""

import re
import shlex

import pytest

from hard_programs import CASES, expected, install, run_untraced, variants
from scripts import trace_command

SCRIPT = """
    {entries} {{ self->t[self->depth++ & 15] = timestamp; @calls[probefunc] = count(); }}
    {entries} /(self->n++ & 255) == 0/ {{ this->s = ustack(4); copyinstr(arg0); }}
    {returns} {{ self->t[--self->depth & 15] = 0; }}
    END {{ printa("%s %@d\\n", @calls); }}"""
SYSTEM_CALLS = ["-xsyscalls=jumps", "-n", "syscall:::entry, syscall:::return { last = errno; }"]


def suits(case):
    return "attach" not in case and "functions" not in case and all(
        re.fullmatch(r"\w+", name) for name in case["expect"])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if suits(case)])
@pytest.mark.parametrize("more", [
    pytest.param([], id="alone"), pytest.param(SYSTEM_CALLS, id="calls", marks=pytest.mark.soak)])
def test_case(lab, name, more):
    case = CASES[name]
    command = ["./target", *case.get("arguments", [])]
    install(lab, case, *variants(case)[0])
    untraced = run_untraced(lab, case, command)
    probes = {moment: ",".join(f"pid$target::{function}:{word}" for function in case["expect"])
              for moment, word in [("entries", "entry"), ("returns", "return")]}
    follow = ["-xfollow"] if {"-f", "--follow"} & set(case.get("options", [])) else []
    traced = trace_command(lab, command, "-qZ", *follow, *more, "-n", SCRIPT.format(**probes))
    assert traced.stdout == untraced.stdout and "check failed" not in traced.stderr
    counted = dict(line.rsplit(maxsplit=1) for line in traced.lines)
    for function, figures in expected(case, traced.stderr).items():
        low, high = figures["calls"]
        assert low <= int(counted.get(function, 0)) <= high, f"{function} in {shlex.join(command)}"
