"""sonde locks, on programs whose contention is known."""

import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Code, Lab, build, tracer_of

MS = 1_000_000
BUILDS = {
    "glibc": {"flags": "-g"},
    "static": {"flags": "-g -O0 -static"},
    "musl": {"flags": "-g", "cc": "musl-gcc"},
    "musl-static": {"flags": "-g -static", "cc": "musl-gcc"},
}


def rows(report, name):
    return [entry for entry in report["locks"] if entry["name"] == name]


def lock(report, name):
    [entry] = rows(report, name)
    return entry


def figures(entry):
    return entry["acquisitions"], entry["contentions"], entry.get("failures", 0)


def share(entry, side, function):
    """The part of a lock's waiting that its "waiters" or "holders" have under a function."""
    return sum(blame["wait_ns"] for blame in entry[side]
               if any(function in name for name in blame["stack"])) / entry["wait_ns"]


def check_balanced(entry):
    assert sum(blame["wait_ns"] for blame in entry["waiters"]) == entry["wait_ns"], entry
    assert sum(blame["wait_ns"] for blame in entry["holders"]) == pytest.approx(
        entry["wait_ns"], rel=0.02, abs=MS), entry
    assert sum(bucket["count"] for bucket in entry["wait_histogram"]) == entry["contentions"]


def loads():
    return build("lock_loads.c", flags="-g")


@pytest.fixture(scope="module", params=[*BUILDS, "trap"])
def kinds(request):
    """The report on lock_kinds.c, with the waits that it measured itself as "measured"."""
    program = build("lock_kinds.c", **BUILDS.get(request.param, BUILDS["glibc"]))
    with contextlib.closing(Lab()) as lab:
        process, report = lab.traced("locks", "--engine",
                                     "trap" if request.param == "trap" else "auto", "--", program)
        lines = map(str.split, process.stdout.splitlines())
    return report | {"measured": {name: int(ns) for name, ns in lines}}


def test_waits_and_blame(kinds):
    for name, kind in [("plain", "mutex"), ("written", "rwlock"), ("spin", "spinlock"),
                       ("empty", "semaphore"), ("standard", "mutex")]:
        entry = lock(kinds, name)
        assert (entry["kind"], *figures(entry)) == (kind, 6, 3, 0), name
        assert 30 * MS <= entry["wait_ns"] <= kinds["measured"][name] + MS
        assert entry["hold_ns"] >= 29 * MS
        assert sum(bucket["count"] for bucket in entry["hold_histogram"]) == 6
        assert share(entry, "waiters", f"{name}_waiter") == 1
        assert share(entry, "holders", f"{name}_holder") > 0.99


def test_every_lock_balances_and_the_worst_is_first(kinds):
    assert (kinds["lost"], kinds["deadlocks"]) == (0, [])
    waits = [entry["wait_ns"] for entry in kinds["locks"]]
    assert waits == sorted(waits, reverse=True)
    for entry in kinds["locks"]:
        check_balanced(entry)
    assert kinds["lock_events_recorded"] < kinds["lock_events"] / 20


def test_cases_that_break_a_counter(kinds):
    expected = {
        "quiet": (1000, 0, 0),
        "tried": (11, 0, 5),
        "timed": (11, 1, 1),
        "recursive": (30, 0, 0),
        "checked": (12, 0, 1),
        "robust": (12, 0, 0),
        "handed": (5, 0, 0),
        "read_only": (801, 0, 0),
        "plenty": (800, 0, 0),
        "crowded": (4, 1, 0),
        "cancelled": (10, 1, 1),
    }
    assert {name: figures(lock(kinds, name)) for name in expected} == expected
    assert [figures(entry) for entry in rows(kinds, "reused")] == [(6, 3, 0), (10, 0, 0)]
    assert share(lock(kinds, "timed"), "holders", "hold_throughout") > 0.99
    assert share(lock(kinds, "crowded"), "holders", "crowded_reader") > 0.99
    for name, holds in ("recursive", 10), ("handed", 5):
        assert sum(bucket["count"] for bucket in lock(kinds, name)["hold_histogram"]) == holds


def test_names(kinds):
    assert figures(lock(kinds, "tables[2].guard")) == (7, 0, 0)
    [heap] = [entry for entry in kinds["locks"] if entry.get("first_used") == "use_heap_lock"]
    assert heap["name"] == f"{heap['address']} (use_heap_lock)"


def test_a_condition_wait_is_not_contention(kinds):
    [condition] = kinds["conditions"]
    assert (condition["name"], condition["waits"]) == ("condition", 1)
    assert condition["wait_ns"] >= 50 * MS
    assert condition["waiters"][0]["stack"][0] == "await_condition"
    assert figures(lock(kinds, "condition_guard"))[:2] == (3, 0)


def test_both_orders_give_a_warning(kinds):
    [warning] = kinds["order_warnings"]
    assert (warning["first"], warning["second"]) == ("forward", "backward")
    assert "take_forward" in warning["stack"] and "take_backward" in warning["reverse_stack"]


@pytest.mark.parametrize("attach", [False, True])
def test_an_outer_lock_makes_both_orders_safe(lab, attach):
    program = build("lock_orders.c", flags="-g")
    if attach:
        target = lab.target(program, "early")
        report = lab.trace_work(target, "locks")
        target.finish()
    else:
        report = lab.report("locks", "--", program)
    warnings = {warning["first"]: warning for warning in report["order_warnings"]}
    assert set(warnings) == {"two_gates.first", "once_open.first", "both_read.first",
                             "counted.first"}
    assert "forget_the_gate" in warnings["once_open.first"]["stack"]


def test_the_rwlocks_of_an_old_glibc(lab):
    target = lab.target(build("lock_old_layout.c", flags="-g"))
    report = lab.trace_work(target, "locks")
    target.finish()
    [deadlock] = report["deadlocks"]
    assert sorted((thread["holds"], thread["waits_for"]) for thread in deadlock["threads"]) == [
        (["first"], "second"), (["second"], "first")]
    assert figures(lock(report, "read_only")) == (3, 0, 0)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cxx_locks(lab, level):
    report = lab.report("locks", "--", build("lock_classes.cc", flags=f"-g {level}"))
    for name, kind, waiter in ("cache", "mutex", "Store::get"), ("index", "rwlock", "Store::scan"):
        entry = lock(report, f"store.{name}")
        assert (entry["kind"], *figures(entry)) == (kind, 2, 1, 0)
        assert entry["waiters"][0]["stack"][0].startswith(waiter)
        assert entry["holders"][0]["stack"][0].startswith("Store::flush")


@pytest.mark.parametrize("library", ["glibc", "musl"])
def test_held_and_awaited_before_the_attach(lab, library):
    target = lab.target(build("lock_attach.c", **BUILDS[library]), "held")
    code = Code(target.pid)
    report = lab.trace_work(target, "locks")
    assert not code.changed()
    target.finish()
    for name, waiter in ("held", "late_waiter"), ("awaited", "early_waiter"):
        entry = lock(report, name)
        assert figures(entry) == (11, 1, 0)
        assert entry["wait_ns"] >= 50 * MS
        assert share(entry, "waiters", waiter) == 1
        assert share(entry, "holders", "hold_across_attach") > 0.99


@pytest.mark.parametrize("library", BUILDS)
@pytest.mark.parametrize("moment", ["asleep", "interrupted", "restarted"])
def test_a_lock_call_from_before_the_attach_adds_no_row(lab, library, moment):
    target = lab.target(build("lock_parked.c", **BUILDS[library]), moment)
    report = lab.trace_work(target, "locks", "--acquire", "take_own", "--release", "give_own")
    target.finish()
    assert not [entry for entry in report["locks"] if entry["name"].startswith("condition")]
    [condition] = [entry for entry in report["conditions"] if entry["name"].startswith("condition")]
    assert condition["name"] == "condition" and condition["wait_ns"] >= 50 * MS
    assert condition["waits"] == 1 and share(condition, "waiters", "use_condition") == 1
    assert lock(report, "guard")["acquisitions"] == 3 and report["lost"] == 0
    for name in "mutex", "rwlock", "semaphore", "custom":
        [entry] = [entry for entry in report["locks"] + report["conditions"]
                   if entry["name"].startswith(name)]
        assert entry["kind"] == name
        # A signal makes sem_wait fail, and the program calls it again.
        assert entry["contentions"] == 1 + (moment == "interrupted" and name == "semaphore"), name
        assert entry["wait_ns"] >= 50 * MS and share(entry, "waiters", f"use_{name}") == 1
        assert entry["acquisitions"] == (1 if name == "custom" else 2)
        check_balanced(entry)
    assert {episode["lock"] for episode in report["episodes"]} <= {
        entry["name"] for entry in report["locks"]}


@pytest.mark.parametrize("library", BUILDS)
def test_threads_that_never_leave_their_condition_waits(lab, library):
    target = lab.target(build("lock_idlers.c", **BUILDS[library]))
    report = lab.attach(target, "locks").report()
    assert {entry["name"]: entry["waits"] for entry in report["conditions"]} == {
        "untimed": 3, "timed": 2, "shared": 1}


@pytest.mark.parametrize("library, words", [
    ("glibc", "early"), ("glibc", "early robust"), ("glibc", "early rwlock"), ("static", "early"),
    ("musl", "early robust"), ("glibc", "late"), ("glibc", "late rwlock"), ("musl", "late"),
    ("glibc", "late condition"),
])
def test_deadlock(lab, library, words):
    target = lab.target(build("lock_attach.c", **BUILDS[library]), *words.split())
    report = lab.trace_work(target, "locks")
    target.finish()
    first, second = map(int, re.search(r"threads (\d+) (\d+)", target.stdout).groups())
    left = "table" if "rwlock" in words else "left"
    functions = (("wait_holding_left", "signal_and_go_left") if "condition" in words
                 else ("go_right", "go_left"))
    [deadlock] = report["deadlocks"]
    assert {thread["tid"]: (thread["holds"], thread["waits_for"], thread["stack"][0])
            for thread in deadlock["threads"]} == {first: ([left], "right", functions[0]),
                                                   second: (["right"], left, functions[1])}
    assert lock(report, left)["waiting_now"] == 1
    assert lock(report, left)["held_by"] == first


def test_a_thread_that_waits_for_itself(lab, engine):
    target = lab.target(build("lock_attach.c", flags="-g"), "alone", user=True)
    report = lab.attach(target, "locks", "--engine", engine, user=True).report()
    [[thread]] = [deadlock["threads"] for deadlock in report["deadlocks"]]
    assert (thread["holds"], thread["waits_for"]) == (["left"], "left")
    assert thread["stack"][0] == "lock_twice"


def test_a_deadlock_is_announced_and_outlives_its_process(lab):
    target = lab.target(build("lock_attach.c", flags="-g"), "late")
    tracer = lab.tracer("locks", "-p", target.pid)
    target.work()
    tracer.expect("deadlock of threads", "stderr")
    target.signal(signal.SIGKILL)
    text = tracer.finish().stdout
    assert "DEADLOCK: a cycle of 2 threads" in text
    assert re.search(r"holds left and waits for right.*\n +go_right", text)
    assert "taken in both orders" in text


def test_an_unknown_holder_is_not_guessed(lab):
    target = lab.target(build("lock_attach.c", **BUILDS["musl"]), "early")
    report = lab.attach(target, "locks").report()
    assert report["deadlocks"] == []
    assert [blame["stack"] for blame in lock(report, "left")["holders"]] == [[]]
    assert any("does not record its holder" in note for note in report["notes"])


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_totals_are_exact_under_load(lab, options):
    report = lab.report("locks", *options, "--", loads(), "hammer", "200000")
    entry = lock(report, "hot")
    assert entry["acquisitions"] == 800000
    assert sum(bucket["count"] for bucket in entry["hold_histogram"]) == 800000
    check_balanced(entry)
    assert all("timeline" in loss["reason"] for loss in report["losses"])
    assert len(report["episodes"]) <= 10000
    if options:
        assert report["lock_events_recorded"] == report["lock_events"] >= 1600000
        assert sum(blame["count"] for blame in entry["waiters"]) == 800000


def test_stacks_of_varying_shape(lab):
    report = lab.report("locks", "--all", "--", loads(), "stacks", "300")
    waiters = lock(report, "hot")["waiters"]
    for function in "with_frame_of", "descend", "on_user_signal":
        assert sum(blame["count"] for blame in waiters if function in blame["stack"]) == 300
    depths = {blame["stack"].count("descend") for blame in waiters if "main" in blame["stack"]}
    assert depths >= set(range(40))


def test_each_of_many_locks_has_a_row(lab):
    report = lab.report("locks", "--", loads(), "many", "20000")
    entries = [entry for entry in report["locks"] if entry["name"].startswith("0x")]
    assert len({entry["address"] for entry in entries}) == 20000
    assert {figures(entry) for entry in entries} == {(1, 0, 0)}


def test_locks_past_the_limit_are_counted_as_lost(lab):
    report = lab.report("locks", "--", loads(), "many", "1100000")
    counted = sum(entry["acquisitions"] for entry in report["locks"])
    assert len(report["locks"]) <= 10001 and report["locks_seen"] > 1000000
    assert 2 * counted + report["lost"] == report["lock_events"] >= 2200000


def test_destroyed_locks_come_to_share_a_row(lab):
    report = lab.report("locks", "--", loads(), "churn", "100000")
    assert sum(entry["acquisitions"] for entry in rows(report, "hot")) == 100000
    assert len(report["locks"]) < 20000
    assert any("share a row" in note for note in report["notes"])


def test_processes_share_only_the_locks_in_shared_memory(lab):
    report = lab.report("locks", "-f", "--", loads(), "fork", "0")
    shared = report["locks"][0]
    assert figures(shared) == (2, 1, 0)
    assert share(shared, "waiters", "child_waits") == 1
    assert share(shared, "holders", "parent_holds") > 0.99
    assert [figures(entry) for entry in rows(report, "hot")] == [(1, 0, 0)] * 2


def test_a_bad_address_faults_in_the_program(lab):
    lab.report("locks", "--", loads(), "fault", "0")


def test_attaching_again_and_again_under_load(lab):
    target = lab.target(loads(), "endless", "0")
    code = Code(target.pid)
    for _ in range(3):
        report = lab.report("locks", "-p", target.pid, "-d", "100ms")
        assert report["deadlocks"] == [] and not code.changed()
        assert lock(report, "hot").get("waiting_now", 0) <= 3
    target.finish()


def test_the_target_outlives_a_killed_daemon(lab):
    target = lab.target(loads(), "endless", "0")
    code = Code(target.pid)
    tracer = lab.attach(target, "locks")
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    tracer.finish(status=1)
    assert not code.changed()
    target.work()
    target.finish()


@pytest.mark.parametrize("seed", [2, *(pytest.param(seed, marks=pytest.mark.soak)
                                       for seed in range(3, 20))])
def test_a_target_that_overwrites_the_tables(lab, seed):
    target = lab.target(build("scribble.c"), seed, "locks")
    report = lab.trace_work(target, "locks", "--all")
    assert report["kind"] == "locks"
    target.finish()


def test_a_programs_own_lock(lab, engine):
    report = lab.report("locks", "--engine", engine, "--acquire", "own_acquire", "--release",
                        "own_release", "--", loads(), "own", "4")
    entry = lock(report, "own_lock")
    assert (entry["kind"], *figures(entry)) == ("custom", 8, 4, 0)
    assert share(entry, "waiters", "own_waiter") == 1
    assert share(entry, "holders", "own_holder") > 0.99
    assert figures(lock(report, "own_shared_lock")) == (5, 0, 0)


def test_text_and_exports(lab):
    saved = lab.dir / "locks.json"
    lab.sonde("locks", "--json", "-o", saved, "--", build("lock_classes.cc", flags="-g"))
    text = lab.sonde("report", saved).stdout
    assert re.search(r"store\.cache +mutex +2 +1 ", text)
    assert re.search(r"Held meanwhile at:\n +100% .* Store::flush", text)
    assert "filtered out as uncontended" in text
    assert "Store::get" in lab.sonde("report", "--format", "folded", saved).stdout
    events = json.loads(lab.sonde("report", "--format", "perfetto", saved).stdout)["traceEvents"]
    assert any("store.cache" in event["name"] for event in events)


def test_refusals(lab):
    assert "add --release" in lab.sonde("locks", "--acquire", "f", "--", "true", status=2).stderr
    target = lab.target(build("lock_attach.c", flags="-g"), "held")
    missing = lab.sonde("locks", "--acquire", "late_waitr", "--release", "early_waiter", "-p",
                        target.pid, status=1)
    assert "late_waiter" in missing.stderr
    target.work()
    target.finish()


def test_memcached_under_load(lab, memcached):
    tracer = lab.attach(memcached, "locks")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(memcached.load, [1000] * 4))
    report = tracer.report()
    memcached.load(10)
    assert sum(entry["acquisitions"] for entry in report["locks"]) > 8000
    assert report["deadlocks"] == []
    for entry in report["locks"]:
        check_balanced(entry)


def test_postgres_lightweight_locks(lab, postgres):
    postgres.pgbench("-i", "-q").finish()
    tracer = lab.attach(postgres, "locks", "-f", "--acquire", "LWLockAcquire", "--release",
                        "LWLockRelease")
    postgres.pgbench("-c", "4", "-t", "100").finish()
    report = tracer.report()
    assert postgres.sql("select count(*) from pgbench_history") == "400\n"
    custom = [entry for entry in report["locks"] if entry["kind"] == "custom"]
    assert len({entry["address"] for entry in custom}) == len(custom)
    assert max(entry["acquisitions"] for entry in custom) >= 400
    assert report["deadlocks"] == []


def test_a_library_at_the_address_of_an_unloaded_one_has_its_own_stacks(lab):
    names = "alpha", "gamma"
    plugins = [build("lock_plugin.c", flags=f"-shared -fPIC -DNAME={name}") for name in names]
    report = lab.report("locks", "--", build("lock_reload.c"), *plugins)
    for name in names:
        assert share(lock(report, f"{name}_lock"), "waiters", name) == 1
