"""Every way to name a function leads to a probe that counts its calls."""

import re

import pytest

from harness import build, counts, function


def naming():
    return build("naming.c", "naming_other.c", flags="-g")


def called(report):
    return sorted(entry["calls"] for entry in report["functions"] if entry["calls"])


def test_same_named_statics_each_have_a_row(lab):
    assert called(lab.report("time", "twin", "--", naming())) == [10, 20]


@pytest.mark.parametrize("names", [["original"], ["original_alias"], ["original*", "original"]])
def test_aliases_are_counted_once(lab, names):
    assert called(lab.report("time", *names, "--", naming())) == [20]


def test_every_version_of_a_symbol_is_probed(lab):
    report = lab.report("time", "libc:pthread_cond_signal", "--", build("versions.c"))
    assert called(report) == [3, 7]  # The old version calls the current one.


def test_an_ifunc_of_libc_counts_its_implementation(lab):
    report = lab.report("time", "libc:strcmp", "--", build("compare.c"), *["word"] * 50)
    assert called(report) == [50]


@pytest.mark.parametrize("name", ["also_inlined", "only_inlined"])
def test_inlining_is_mentioned(lab, name):
    process = lab.sonde("time", name, "--", naming())
    assert "inlined" in (process.stdout + process.stderr).replace(name, "")


def test_stripped_code_by_address(lab):
    address = re.search(r"^0*(\w+) T original$", lab.run("nm", naming()).stdout, re.MULTILINE)[1]
    lab.run("strip", "-o", "bare", naming())
    assert called(lab.report("time", f"bare:0x{address}", "--", "./bare")) == [20]


def test_debug_file_by_debuglink(lab, engine):
    lab.run("objcopy", "--only-keep-debug", naming(), "bare.debug")
    lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=bare.debug", naming(), "bare")
    assert called(lab.report("time", "--engine", engine, "twin", "--", "./bare")) == [10, 20]


def test_a_cold_part_belongs_to_its_function(lab):
    report = lab.report("time", "ends_cold*", "--", build("switch_cold.c"))
    assert counts(report, "ends_cold") == (40, 40) and len(report["functions"]) == 1


@pytest.mark.parametrize("prefix", ["libc", "libc.so", "libc.so.6"])
def test_an_object_is_named_with_or_without_its_suffix(lab, prefix):
    report = lab.report("time", f"{prefix}:exit", "--", "true")
    assert function(report, "exit")["object"] == "libc.so.6"


@pytest.mark.parametrize("flags", ["", "-fcf-protection -Wl,-z,ibtplt,-z,now"])
@pytest.mark.parametrize("others", [[], ["usleep"]])
def test_a_tail_call_through_a_pointer_to_a_plt_entry(lab, engine, flags, others):
    program = build("plt_pointer.c", flags=f"-fno-pie -no-pie {flags}")
    report = lab.report("time", "--engine", engine, "pass_on", *others, "--", program)
    assert counts(report, "pass_on") == (5, 5)
    assert function(report, "pass_on")["min_ns"] > 1_000_000
