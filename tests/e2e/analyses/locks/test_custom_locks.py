"""sonde locks --acquire, on functions that do not follow C's calling convention."""

import pytest

from harness import CACHE, build, source

MS = 1_000_000
GO_FUNCTIONS = {"method": ("main.(*gate).enter", "main.(*gate).leave"),
                "stack": ("main.enterByStack*", "main.leaveByStack*")}


def custom(report):
    return [entry for entry in report["locks"] if entry["kind"] == "custom"]


def build_gates(lab, flags=""):
    """A Go program with assembly in it is built from its folder."""
    lab.run("env", "-C", source("lock_gates"), f"GOCACHE={CACHE / 'go-cache'}", "go", "build",
            "-buildvcs=false", f"-ldflags={flags}", "-o", lab.dir / "gates")
    return lab.dir / "gates"


@pytest.mark.parametrize("flags", ["", "-s -w"])
@pytest.mark.parametrize("convention", GO_FUNCTIONS)
def test_goroutines_queue_for_a_lock(lab, convention, flags):
    acquire, release = GO_FUNCTIONS[convention]
    process, report = lab.traced("locks", "--acquire", acquire, "--release", release, "--",
                                 build_gates(lab, flags), convention)
    _, address, waited_ns = process.stdout.split()
    [gate] = custom(report)
    assert (gate["address"], gate["acquisitions"], gate.get("failures", 0)) == (address, 40, 0)
    assert 0.7 * int(waited_ns) <= gate["wait_ns"] <= int(waited_ns) + MS
    assert sum(bucket["count"] for bucket in gate["hold_histogram"]) == 40
    assert gate["hold_ns"] >= 40 * 3 * MS
    for side in "waiters", "holders":
        [blame] = [blame for blame in gate[side] if blame["stack"]]
        assert "main.queue.func1" in blame["stack"][:2] and blame["count"] <= 40
    assert (report["lost"], report["deadlocks"]) == (0, [])


def test_go_is_not_blamed_for_its_idle_threads(lab):
    report = lab.report("locks", "--", build_gates(lab), "method")
    assert {entry["kind"] for entry in report["locks"] if entry["contentions"]} <= {"go"}
    assert any("Go's channels" in note for note in report["notes"])


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_conventions_that_dwarf_tells(lab, compiler):
    report = lab.report("locks", "--acquire", "take_*", "--release", "give_*", "--",
                        build("lock_conventions.cc", flags="-g", cc=compiler))
    assert sorted((entry["name"].split(".")[0], entry["acquisitions"],
                   sum(bucket["count"] for bucket in entry["hold_histogram"]))
                  for entry in custom(report)) == [
        ("0x0 (main)", 10, 10), ("by_guard", 10, 10), ("by_windows", 10, 10)]
