"""Only a function that is named exactly gets an int3. A glob leaves such a one out, and says so."""

import json
import shlex

import pytest

from harness import SONDE, build, counts, function, warnings_of


@pytest.fixture
def tight():
    return build("tight.c", "tight.S")


def left_out(report):
    return {entry["name"] for entry in report["not_probed"] if "named exactly" in entry["reason"]}


def test_glob_leaves_out_and_lists_what_needs_a_trap(lab, tight):
    traced, report = lab.traced("time", "tight_*", "--", tight)
    assert traced.stdout == "jumps\n"
    assert left_out(report) == {"tight_entry", "tight_exit", "tight_direct"}
    assert counts(report, "tight_roomy") == counts(report, "tight_indirect") == (10, 10)
    assert any("from tight_indirect to tight_exit" in text for text in report["warnings"])
    text = lab.sonde("time", "tight_*", "--", tight)
    assert "tight_exit: not probed: it needs a trap" in text.stdout + text.stderr


def test_every_function_brings_in_no_trap(lab):
    traced, report = lab.traced("time", "*", "--", build("tight.c", "tight.S", cc="musl-gcc"))
    assert traced.stdout == "jumps\n"
    assert {entry["engine"] for entry in report["functions"]} == {"jump"}


def test_programs_that_are_planned_at_once_bring_in_no_trap(lab):
    program = build("thousand.S", "tight.c", "tight.S")
    traced, report = lab.traced("time", "-f", "tight_*", "part_*", "--",
                                "sh", "-c", 4 * f"{program} & " + "wait")
    assert traced.stdout == 4 * "jumps\n"
    assert counts(report, "tight_roomy") == (40, 40)


@pytest.mark.parametrize("name, calls", [("tight_exit", 30), ("tight_direct", 10),
                                         ("tight_indirect", 10), ("tight::take(char*)", 10)])
def test_exact_name_gets_a_trap_beside_a_glob(lab, tight, name, calls):
    traced, report = lab.traced("time", "tight*", name, "--", tight)
    assert traced.stdout == "traps\n"
    assert counts(report, name) == (calls, calls)
    assert "tight_entry" in left_out(report)
    assert name != "tight_indirect" or not warnings_of(report)


def test_drill_down_brings_in_no_trap(lab, terminal, tight):
    target = lab.target(tight, "serve")
    shell = terminal()
    shell.enter(shlex.join([str(SONDE), "top", "-p", str(target.pid), "call_all"]))
    shell.expect(">call_all")
    shell.keys("c")
    shell.expect("tight_exit +not probed: it needs a trap")
    target.send("\n")
    target.expect("jumps\n")


def test_trap_engine_takes_every_match(lab, tight):
    report = lab.report("time", "--engine", "trap", "tight_*", "--", tight)
    assert not report["not_probed"] and counts(report, "tight_entry") == (30, 30)


def test_loaders_hook_moves_to_its_callers(lab):
    program = build("tight.c", "tight.S", cc="musl-gcc", flags="-static -DNOTIFIER")
    traced, report = lab.traced("time", "main", "--", program)
    assert traced.stdout == "jumps\n" and counts(report, "main") == (1, 1)


@pytest.mark.parametrize("probes, planted, fired", [
    ("pid$target::tight_[er]*:entry", "jumps", {"tight_exit": 30, "tight_roomy": 10}),
    ("pid$target::tight_[er]*:entry, pid$target::tight_[er]*:return", "jumps",
     {"tight_roomy": 20}),
    ("pid$target::tight_entry:entry", "traps", {"tight_entry": 30}),
])
def test_script_globs(lab, tight, probes, planted, fired):
    script = probes + '{ @[probefunc] = count(); } END { printa("%s %@d\\n", @); }'
    run = lab.sonde("-q", "-n", script, "-c", tight)
    said, *lines = filter(None, run.stdout.splitlines())
    assert said == planted
    assert {name: int(count) for name, count in map(str.split, lines)} == fired
    assert ("tight_entry:entry is not enabled" in run.stderr) == (planted == "jumps")


def test_list_says_what_a_glob_leaves_out(lab, tight):
    listing = json.loads(lab.sonde("list", "--json", tight, "tight_*", "tight_exit").stdout)
    assert {entry["name"] for entry in listing["functions"] if entry.get("left_out")} == {
        "tight_entry", "tight_direct"}
    assert function(listing, "tight_exit")["engine"] == "mixed"
    assert "A glob leaves out the 3 with traps" in lab.sonde("list", tight, "tight_*").stdout
