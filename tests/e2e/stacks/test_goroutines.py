"""Goroutines: their stacks, their locks, their calls in flight and their variables in D."""

import json

import pytest

import conda
from harness import CACHE, build, function, source, wait_until

MS = 1_000_000


@pytest.fixture(params=["whole", "stripped", pytest.param("newest", marks=pytest.mark.soak)])
def target(lab, request):
    if request.param != "newest":
        flags = ["-ldflags=-s -w"] if request.param == "stripped" else []
        return lab.target(build("parking.go", flags=flags))
    go = conda.install("go", "go", "go-nocgo")
    lab.run(go, "build", "-o", "parking", source("parking.go"), timeout_s=600,
            env={"GOCACHE": str(CACHE / "go-cache")})
    return lab.target("./parking")


def own(entry):
    return [name for name in entry["stack"] if name.startswith("main.")]


def go_locks(report):
    """Each lock's waiters and holders, by the first of the program's functions, with counts."""
    def tally(blames):
        counts = {}
        for blame in blames:
            for name in own(blame)[:1]:
                counts[name] = counts.get(name, 0) + blame["count"]
        return counts

    return [(entry, tally(entry["waiters"]), tally(entry["holders"])) for entry in report["locks"]
            if entry["kind"] == "go" and any(map(own, entry["waiters"]))]


def test_parked_goroutines_are_in_a_wall_profile(lab, target):
    tracer = lab.attach(target, "profile", "--wall", "--hz", 200, "-i", "50ms")

    def count(report, *stack):
        return sum(sample["count"] for sample in report["samples"]
                   if own(sample)[:len(stack)] == list(stack))

    def enough():
        path = tracer.report_path
        return path.exists() and count(json.loads(path.read_text()), "main.idle") > 20_000

    wait_until(enough, "200 periods")
    report = tracer.report()
    many, few = (count(report, "main.idle", f"main.{name}Idle") for name in ("many", "few"))
    assert 0.7 < many / (many + few) < 0.8
    assert 0 < count(report, "main.blockInKernel") < few / 10
    assert "runtime.bgsweep" not in str(report["samples"]) and not report["warnings"]


def test_mutexes_with_their_waiters_and_holders(lab, target):
    tracer = lab.attach(target, "locks")
    target.work("locks")
    report = tracer.report()
    (shelf, shelf_waiters, shelf_holders), (till, till_waiters, till_holders) = sorted(
        go_locks(report), key=lambda found: -found[0]["contentions"])
    assert (till_waiters, till_holders) == ({"main.pay": 3}, {"main.countCash": 3})
    assert shelf_waiters == {"main.browse": 3, "main.restock": 3}
    assert {"main.relabel", "main.linger"} <= shelf_holders.keys()
    assert till["wait_ns"] >= 3 * 19 * MS and shelf["wait_ns"] >= 6 * 19 * MS
    assert till["name"] == "main.till" or till["name"].startswith(till["address"])
    assert {entry["kind"] for entry in report["locks"] if entry["contentions"]} == {"go"}
    assert not report["lost"] and not report["warnings"]


def test_waits_from_before_the_attach(lab, target):
    target.work("jam")
    tracer = lab.attach(target, "locks", "-i", "50ms")

    def waiting():
        path = tracer.report_path
        found = go_locks(json.loads(path.read_text())) if path.exists() else []
        return sorted((sorted(waiters), entry.get("waiting_now", 0)) for entry, waiters, _ in found)

    jammed = (["main.browse", "main.restock"], 2)
    wait_until(lambda: waiting() == [jammed, (["main.pay"], 1)], "the three waits")
    target.work("free")
    wait_until(lambda: waiting() == [jammed, (["main.pay"], 0)], "one of them to end")
    found = go_locks(tracer.report())
    assert [holders for _, waiters, holders in found if "main.pay" in waiters] == [{"main.work": 1}]
    assert all(entry["first_used"].startswith("main.") for entry, _, _ in found)


def test_calls_in_flight_have_their_goroutines_stacks(lab, target):
    tracer = lab.attach(target, "time", "main.late", "main.fewIdle", "main.blockInKernel")
    target.work("late")
    report = tracer.report()
    late = function(report, "main.late")["in_flight"]
    assert [own(call)[:2] for call in late] == [["main.idle", "main.late"]] * 2
    earlier = function(report, "main.fewIdle")["in_flight"]
    assert len({call["goroutine"] for call in late + earlier}) == 27
    assert all(call["before_attach"] and own(call)[1] == "main.fewIdle" for call in earlier)
    assert len(function(report, "main.blockInKernel")["in_flight"]) == 1


def test_self_follows_the_goroutine(lab, target):
    """The second round has new goroutines, to which Go gives the records of the first."""
    tracer = lab.tracer("-q", "-p", target.pid, "-n", """
        pid$target::main.errand:entry { @fresh = sum(!self->n && !self->seen[1]); }
        pid$target::main.errand:entry { self->n = arg0 + 1; self->seen[1] = 1; }
        syscall::fsync:entry { @syscalls = sum(arg0 == 999 + self->n); }
        pid$target::main.errand:return { @returns = sum(arg1 + 1 == self->n && self->seen[1]); }""")
    target.work("errands")
    target.work("errands")
    assert tracer.interrupt().stdout.split() == ["100"] * 3


def test_c_code_has_its_goroutines_callers(lab):
    program = build("calls_c.go")
    samples = [sample for sample in lab.report("profile", "--hz", 999, "--", program)["samples"]
               if sample["stack"][0] == "grind"]
    assert samples and all(own(sample)[1:] == ["main.viaC", "main.main"] for sample in samples)
    text = lab.sonde("-qn", "syscall::getppid:entry { ustack(); }", "-c", program).stdout
    assert text.index("`grind") < text.index("`main.viaC") < text.index("`runtime.main")


def test_the_c_calls_of_gos_own_library_do_not_make_samples_stop_the_program(lab):
    process, report = lab.traced("profile", "--hz", 999, "--", build("looks_up_user.go"),
                                 env={"GODEBUG": "asyncpreemptoff=1"})
    if report["sampler"] != "perf_event":
        pytest.skip("needs perf events")
    assert int(process.stdout) < 20
