"""An argument or a result is shown with the value that it had, or as unknown."""

import os
import re

import pytest

from harness import build
from signatures import UNKNOWN, Program

SEEDS = range(int(os.environ.get("SIGNATURE_SEEDS", 1)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", ["-O0", "-O2", "-O2 -flto"])
@pytest.mark.parametrize("cc", ["gcc", "clang", "g++", "clang++"])
def test_random_signatures(lab, cc, level, seed):
    program = Program(f"{cc}{level}{seed}", cc.endswith("++"), level != "-O0", 100)
    source = lab.dir / ("random.cc" if program.is_cxx else "random.c")
    source.write_text(program.source())
    lab.run(cc, *level.split(), "-g", "-w", "-std=gnu++17" if program.is_cxx else "-std=gnu11",
            source, "-o", "random")
    report = lab.report("time", "--slower", "100us", "random:with_*", "--", "./random")
    calls = {re.match(r"with_\d+", entry["name"])[0]: entry["slowest"][0]
             for entry in report["functions"] if entry["slowest"]}
    mistakes, known, knowable = [], 0, 0
    for function in program.functions:
        call = calls[function.name]
        values = [(str(argument["value"]), function.patterns[int(argument["name"][1:])])
                  for argument in call["args"]]
        for value, pattern in [*values, (str(call["retval"]), function.result)]:
            knowable += pattern != UNKNOWN
            known += not re.fullmatch(UNKNOWN, value)
            if not re.fullmatch(f"{pattern}|{UNKNOWN}", value):
                mistakes.append(f"{value} for {pattern} in {function.source}")
    assert not mistakes, "\n".join(mistakes)
    assert known > (0.25 if "-flto" in level else 0.5) * knowable


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_special_classes_leave_the_other_arguments_known(lab, cc, level):
    program = build("conventions.cc", cc=cc, flags=f"-std=gnu++17 -g -w {level}")
    report = lab.report("time", "--slower", "1ms", "conventions:with_*", "--", program)
    calls = {entry["name"]: {argument["name"]: argument["value"]
                             for argument in entry["slowest"][0]["args"]}
             for entry in report["functions"] if entry["slowest"]}
    assigned = calls.pop("with_assignment")
    assert assigned["a"] in (11, "?") and assigned["b"] in (22, "?")
    assert [str(call["b"]) for call in calls.values()] == ["22"] * 7, calls
    assert calls["with_pinned"]["p"] == "{v = 5}"
    assert calls["with_pinned_result"]["a"] == calls["with_complex_result"]["a"] == 11

    script = """pid$target::with_method:entry { printf("%d ", args[1]); }
                pid$target::with_pinned:entry { printf("%d ", args[1]); }
                pid$target::with_pinned_result:entry { printf("%d ", args[1]); }
                pid$target::with_complex_result:entry { printf("%d ", args[1]); }"""
    assert lab.sonde("-q", "-n", script, "-c", program).stdout.split() == ["22"] * 4


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_d_reads_an_old_style_float_and_refuses_what_it_cannot_place(lab, level):
    (lab.dir / "old.c").write_text("""
        #include <unistd.h>
        __attribute__((noipa)) int old(x, b) float x; int b; { return usleep(1) + x + b; }
        __attribute__((noipa, ms_abi)) int windows(int a, int b) { return usleep(1) + a + b; }
        int main(void) { return old(1.5, 22) + windows(11, 22) == 0; }""")
    lab.run("gcc", "-std=gnu11", "-g", level, "old.c", "-o", "old")
    script = 'pid$target::old:entry { printf("%.1f %d", args[0], args[1]); }'
    assert lab.sonde("-q", "-n", script, "-c", "./old").stdout.strip() == "1.5 22"
    script = 'pid$target::windows:entry { printf("%d", args[1]); }'
    process = lab.sonde("-q", "-n", script, "-c", "./old", status=None)
    assert process.stdout.strip() == "22" or "args[1] cannot be used" in process.stderr
