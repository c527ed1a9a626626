"""Functions are found by the names in their source, and the compiler's symbols add up to them."""

import json

import pytest

from harness import SONDE, build, check_consistent, counts, function
from scripts import trace_command


def cxx(cc="g++"):
    return build("spellings.cc", flags="-std=c++20 -g", cc=cc)


def rust(flags):
    return build("spellings.rs", flags=f"--crate-name app -C no-prepopulate-passes {flags}")


def copies(flags=""):
    return build("copies.c", flags=f"-g -fipa-cp-clone {flags}")


def check_calls(lab, program, expected):
    """One trace counts every function, and `sonde list` says which of them each pattern names."""
    report = lab.report("time", *expected, "--", program)
    calls = {entry["address"]: entry["calls"] for entry in report["functions"]}
    found = {}
    for pattern in expected:
        listed = json.loads(lab.sonde("list", "--json", program, pattern).stdout)["functions"]
        found[pattern] = sum(calls.get(entry["address"], 0) for entry in listed)
    assert found == expected
    return report


def check_resumptions(entry, kind, calls):
    assert entry["calls"] == calls and entry["total_ns"] > 5_000_000
    assert kind in entry["note"] and "resumptions" in entry["note"]


@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_cxx(lab, cc):
    report = check_calls(lab, cxx(cc), {
        "Cache::get": 3, "shop::Cache::get(int) const": 1, "get(const std::string &)": 2,
        "Cache::operator*": 4, "Cache::operator[](size_t)": 8, "Cache::put": 48,
        "put<double>": 32, "main::lambda": 64, "Cache::total": 256, "total": 512,
        "serve": 12 if cc == "g++" else 11})
    check_resumptions(function(report, "shop::serve(int)"), "coroutine", 12 if cc == "g++" else 11)


def test_a_whole_name_in_a_library_wins_over_the_end_of_one_in_the_program(lab):
    report = lab.report("time", "getpid", "--", cxx())
    assert {entry["name"] for entry in report["functions"]} == {"getpid"}
    script = "pid$target::getpid:entry, pid$target::put:entry { @[probefunc] = count(); }"
    lines = trace_command(lab, [cxx()], "-qn", script).lines
    assert [line.split()[-1] for line in lines if "Cache" in line] == ["16", "32"]


def test_a_whole_name_wins_in_a_running_process(lab):
    target = lab.target(cxx(), "wait")
    listed = json.loads(lab.sonde("list", "--json", "-p", target.pid, "getpid").stdout)
    report = lab.attach(target, "time", "getpid").report()
    for found in listed, report:
        assert {entry["name"] for entry in found["functions"]} == {"getpid"}


@pytest.mark.parametrize("flags", ["-g", "-C symbol-mangling-version=v0"])
def test_rust(lab, flags):
    report = check_calls(lab, rust(flags), {
        "Pool::take": 3, "app::Pool::t*": 3, "Pool::area": 4, "Shape::area": 12,
        "<u32 as Shape>::area": 8, "größe": 16, "app::outer": 1, "outer::closure": 32,
        "app::fetch": 11})
    check_resumptions(function(report, "app::fetch"), "async fn", 11)


def test_go(lab):
    check_calls(lab, build("spellings.go"), {
        "Store.Put": 1, "Store.Size": 2, "main.Sum": 12, "main.(*Stack).Push": 48,
        "Stack.Push": 48, "main.func3": 4})


def test_fortran(lab):
    program = build("spellings.f90", flags="-O0 -g", cc="gfortran")
    report = check_calls(lab, program, {"Relax": 1, "solver::relax": 1, "inner": 2, "SMOOTH": 4})
    assert function(report, "solver::relax")["symbol"] == "__solver_MOD_relax"


@pytest.mark.parametrize("flags", ["", "-fno-optimize-sibling-calls"])
@pytest.mark.parametrize("options", [[], ["--engine", "trap"], ["--no-agent"]])
def test_copies_and_parts_add_up_to_their_function(lab, flags, options):
    symbols = lab.run("nm", copies(flags)).stdout
    assert "scaled.constprop.1" in symbols and "guarded.part.0" in symbols
    report = lab.report("time", *options, "scaled", "guard*", "--", copies(flags))
    check_consistent(report)
    assert len(report["functions"]) == 2
    assert counts(report, "scaled") == (30, 30) and counts(report, "guarded") == (40, 40)


@pytest.mark.parametrize("flags", ["", "-fno-optimize-sibling-calls"])
@pytest.mark.parametrize("names", [["entry"], ["return"], ["entry", "return"]])
def test_copies_and_parts_fire_once_in_a_script(lab, flags, names):
    probes = ", ".join(f"pid$target::{f}:{name}" for f in ["scaled", "guarded"] for name in names)
    script = probes + " { @[probefunc, probename] = count(); }"
    assert trace_command(lab, [copies(flags)], "-qn", script).lines == [
        *(f"scaled {name} 30" for name in names), *(f"guarded {name} 40" for name in names)]


def test_the_viewer_adds_a_function_with_all_its_copies(lab, terminal):
    target = lab.target(copies(), "wait")
    screen = terminal(SONDE, "top", "-p", target.pid, "work")
    screen.expect("work +no calls yet")
    screen.keys("a")
    screen.expect("Add functions:")
    screen.type("scaled")
    screen.expect(r"\[ \] scaled ")
    screen.keys("Enter")
    screen.expect("scaled +no calls yet")
    target.send("go\n")
    screen.expect(r"scaled .* 30 calls")


def test_a_copy_that_is_named_in_full_is_timed_alone(lab):
    report = lab.report("time", "scaled.constprop.0", "guarded.part.0", "--", copies())
    assert counts(report, "scaled.constprop.0") == (10, 10)
    assert counts(report, "guarded.part.0") == (30, 30)


def test_a_slow_call_of_a_copy_has_that_copys_arguments(lab):
    report = lab.report("time", "--slower", "1ns", "guarded", "--", copies())
    values = {call["args"][0]["value"] for call in function(report, "guarded")["slowest"]}
    assert 1 in values and values <= {1, -1}


@pytest.mark.parametrize("cc, flags", [
    ("gcc", "-flto -flto-partition=max"), ("clang", "-flto -fuse-ld=lld")])
def test_namesakes_that_lto_has_renamed_keep_a_row_each(lab, cc, flags):
    program = build("naming.c", "naming_other.c", flags=flags, cc=cc)
    report = lab.report("time", "twin", "--", program)
    assert sorted((e["name"], e["calls"]) for e in report["functions"]) == [("twin", 10),
                                                                            ("twin", 20)]


def test_control_flow_integrity_hides_no_direct_call(lab):
    program = build("copies.c", cc="clang", flags="-flto -fuse-ld=lld -fno-inline "
                    "-fvisibility=hidden -fsanitize=cfi-icall")
    assert "guarded.cfi" in lab.run("nm", program).stdout
    assert counts(lab.report("time", "guarded", "--", program), "guarded") == (40, 40)


def test_folded_functions_say_so(lab):
    program = copies("-ffunction-sections -fuse-ld=lld -Wl,--icf=all")
    entry = function(lab.report("time", "weigh_pears", "--", program), "weigh_pears")
    assert entry["calls"] == 20 and "the same code as weigh_apples" in entry["note"]
    assert "weigh_apples" in lab.sonde("list", program, "weigh_pears").stdout
    traced = trace_command(lab, [program], "-qn", "pid$target::weigh_pears:entry {}")
    assert "the same code as weigh_apples" in traced.stderr


def test_a_program_is_called_by_the_name_that_it_was_started_as(lab):
    (lab.private_dir("bin") / "shop-server").symlink_to(build("moved_code.c"))
    target = lab.target("bin/shop-server", "anonymous")
    report = lab.trace_work(target, "time", "shop-server:serve", "moved_code:burn")
    assert [entry["object"] for entry in report["functions"]] == ["shop-server"] * 2
    script = "pid$target:shop-server:serve:entry { @[probemod] = count(); }"
    assert trace_command(lab, ["bin/shop-server", "anonymous", "once"], "-qn",
                         script).lines == ["shop-server 100"]
