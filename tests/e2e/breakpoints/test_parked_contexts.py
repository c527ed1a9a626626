"""What a signal interrupted goes on rightly, however long it was put away, and wherever."""

import pytest

from harness import Code, build, counts, tracer_of
from killing import kill, remains, rounds

FUNCTIONS = ["load_early", "load_late"]


@pytest.fixture(params=["switched", "copied", "deep", "nested"])
def target(lab, request):
    return lab.target(build("parked_contexts.c", "parked_contexts.S"), request.param)


@pytest.mark.parametrize("flags", ["", "-no-pie"])
def test_a_pushed_pc_is_planned_around(lab, flags):
    target = lab.target(build("parked_contexts.c", "parked_contexts.S", flags=flags), "pushed")
    target.work("park")
    tracer = lab.attach(target, "time", *FUNCTIONS)
    for command in "release", "park", "release":
        target.work(command)
    assert counts(tracer.report(), "load_late") == (1, 1)
    target.finish()


def test_a_pushed_pc_is_planned_around_in_each_process(lab):
    program = build("parked_contexts.c", "parked_contexts.S")
    targets = [lab.target(program, "pushed") for _ in range(2)]
    for target in targets:
        target.work("park")
    tracer = lab.attach(targets[0], "time", "-p", targets[1].pid, *FUNCTIONS)
    for target in targets:
        for command in "release", "park", "release":
            target.work(command)
    assert counts(tracer.report(), "load_late") == (2, 2)
    for target in targets:
        target.finish()


def parker(lab, *arguments):
    return lab.target(build("parked_contexts.c", "parked_contexts.S"), *arguments)


@pytest.mark.parametrize("way", ["switched", "pushed"])
def test_parked_behind_much_other_memory(lab, way):
    target = parker(lab, way, "far")
    target.work("park")
    tracer = lab.attach(target, "time", *FUNCTIONS)
    for command in "release", "park", "release":
        target.work(command)
    assert counts(tracer.report(), "load_late") == (1, 1)
    target.finish()


@pytest.mark.parametrize("way", ["pushed", "copied", "pushed far"])
def test_parked_between_the_search_and_the_planting(lab, way):
    """The C library's many trampolines leave the program time for that."""
    target = parker(lab, *way.split())
    target.send("await\n")
    tracer = lab.attach(target, "time", *FUNCTIONS, "libc.so*:*")
    target.expect("done\n")
    for command in "release", "park", "release":
        target.work(command)
    assert counts(tracer.report(), "load_late")[1] >= 1
    target.finish()


@pytest.mark.parametrize("way", ["pushed", "pushed far"])
def test_a_pushed_pc_is_planned_around_when_probes_are_added(lab, way):
    target = parker(lab, *way.split())
    tracer = lab.attach(target, "time", "jump_to")
    for command in "park", "jump", "release":
        target.work(command)
    assert counts(tracer.report(), "jump_to") == (1, 1)
    target.finish()


@pytest.mark.parametrize("way", ["pushed", "tabled", "switched far", "copied far",
                                 "switched migrated"])
def test_parked_by_a_fault_in_moved_code(lab, way):
    target = parker(lab, *way.split())
    tracer = lab.attach(target, "time", *FUNCTIONS)
    for command in "park", "release", "park", "release":
        target.work(command)
    report = tracer.report()
    assert counts(report, "load_early") == counts(report, "load_late") == (2, 2)
    target.finish()


@pytest.mark.parametrize("way", ["longjmp", "nodefer", "return"])
def test_a_fault_s_pc_is_kept_and_jumped_to(lab, way):
    target = lab.target(build("kept_pc.c", "parked_contexts.S"), way)
    assert counts(lab.trace_work(target, "time", "load_early"), "load_early")[0] == 1
    target.finish()


@pytest.mark.parametrize("way", ["pushed", "tabled"])
def test_a_pc_from_before_the_attach_is_planned_around_when_probes_are_added(lab, way):
    target = parker(lab, way)
    target.work("park")
    tracer = lab.attach(target, "time", "jump_to")
    for command in "jump", "release":
        target.work(command)
    assert counts(tracer.report(), "jump_to") == (1, 1)
    target.finish()


def test_resumed_after_the_attach(lab, target):
    target.work("park")
    tracer = lab.attach(target, "time", *FUNCTIONS)
    target.work("release")
    assert {entry["engine"] for entry in tracer.report()["functions"]} == {"jump"}
    target.work("park")
    tracer = lab.attach(target, "time", *FUNCTIONS)
    for command in "release", "park", "release":
        target.work(command)
    report = tracer.report()
    assert counts(report, "load_early") == counts(report, "load_late") == (1, 1)
    target.finish()


def test_resumed_after_the_detach(lab, target):
    code = Code(target.pid)
    target.work("park")
    lab.attach(target, "time", *FUNCTIONS).report()
    assert not code.changed() and not remains(target.pid)
    target.work("release")
    target.finish()


def test_resumed_after_more_probes_are_added(lab, target):
    tracer = lab.attach(target, "time", "jump_to")
    for command in "park", "jump", "release":
        target.work(command)
    assert counts(tracer.report(), "jump_to") == (1, 1)
    target.finish()


def test_parked_in_a_dead_sondes_code(lab, target):
    code = Code(target.pid)
    kill("both", lab.attach(target, "time", *FUNCTIONS), tracer_of(target.pid))
    target.work("park")
    lab.attach(target, "time", "main").report()
    assert not code.changed()
    target.work("release")
    target.finish()


@rounds(8, 300)
def test_attaches_while_coroutines_are_preempted(lab, rounds):
    target = lab.target(build("green_threads.c", "parked_contexts.S"))
    for _ in range(rounds):
        report = lab.trace_work(target, "time", *FUNCTIONS)
        assert {entry["engine"] for entry in report["functions"]} == {"jump"}
        assert not remains(target.pid)
        target.work()
    target.finish()


@pytest.mark.parametrize("follow", [[], ["-f"]])
def test_resumed_in_a_forked_child(lab, follow):
    target = lab.target(build("parked_contexts.c", "parked_contexts.S"), "switched")
    target.work("park")
    tracer = lab.attach(target, "time", *follow, *FUNCTIONS)
    target.work("fork")
    tracer.report()
    target.work("release")
    target.finish()
