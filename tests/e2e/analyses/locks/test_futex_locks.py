"""sonde locks, on locks that have no pthread functions, and on idle threads that look like them."""

import contextlib
import json
import os
import re
import shlex
import signal

import pytest

from harness import SONDE, Code, Lab, build, source, tracer_of

MS = 1_000_000
BUILDS = {
    "glibc": {"flags": "-g"},
    "unoptimised": {"flags": "-g -O0 -static"},
    "stripped": {"flags": "-static -s"},
    "musl": {"flags": "-g", "cc": "musl-gcc"},
    "musl-stripped": {"flags": "-static -s", "cc": "musl-gcc"},
}
IDLERS = ["serve", "stand_by", "doze", "expect_news", "meet", "gather"]


def waited_in(report, function, kind="futex"):
    return sum(blame["wait_ns"] for entry in report["locks"] if entry["kind"] == kind
               for blame in entry["waiters"] if function in str(blame["stack"]))


def total_wait(report):
    return sum(entry["wait_ns"] for entry in report["locks"])


def about(measured_ns):
    """A wait lies within what its thread measured, which includes getting to the lock."""
    return pytest.approx(0.8 * measured_ns, abs=0.2 * measured_ns + MS)


def about_all(measured_ns):
    """Threads may also meet briefly at locks that they do not measure, as when they start. An
    idle thread that was taken for a waiter would add half as much again, or more."""
    return pytest.approx(0.9 * measured_ns, abs=0.3 * measured_ns + MS)


def measured(process):
    return {name: int(ns) for name, ns in map(str.split, process.stdout.splitlines())}


@pytest.fixture(scope="module", params=[*BUILDS, "trap"])
def futexes(request):
    """The report on lock_futexes.c. "rows" has each lock's row and its own measure, by name."""
    program = build("lock_futexes.c", **BUILDS.get(request.param, BUILDS["glibc"]))
    with contextlib.closing(Lab()) as lab:
        process, report = lab.traced("locks", "--engine",
                                     "trap" if request.param == "trap" else "auto", "--", program)
        lines = [line.split() for line in process.stdout.splitlines()]
    rows = {name: ([entry for entry in report["locks"]
                    if 0 <= int(entry["address"], 16) - int(address, 16) < int(size)], int(ns))
            for name, address, size, ns in lines}
    return report | {"rows": rows, "build": request.param}


def test_each_wait_is_counted_once(futexes):
    is_stripped = "stripped" in futexes["build"]
    assert set(futexes["rows"]) == {"called", "inlined", "ticket", "priority", "posix", "stream"}
    for name, (entries, measured_ns) in futexes["rows"].items():
        [entry] = [entry for entry in entries if entry["contentions"]]
        assert entry["kind"] == ("mutex" if name == "posix" and not is_stripped else "futex")
        assert entry["contentions"] == 3, name
        assert 45 * MS <= entry["wait_ns"] <= measured_ns + MS, name
        assert sum(bucket["count"] for bucket in entry["wait_histogram"]) == 3
        if not is_stripped:
            assert all(f"{name}_waiter" in blame["stack"] for blame in entry["waiters"])
            assert f"{name}_holder" in entry["holders"][0]["stack"]
    assert (futexes["lost"], futexes["warnings"], futexes["deadlocks"]) == (0, [], [])


def test_waiting_for_an_initialisation_is_contention(lab):
    report = lab.report("locks", "--", build("lock_once.cc"))
    assert waited_in(report, "use_static") > 0 and waited_in(report, "use_once") > 0


def test_idle_threads_are_not_contention(futexes):
    known = [entry for entries, _ in futexes["rows"].values() for entry in entries]
    others = [entry for entry in futexes["locks"] if entry not in known]
    # Each idle thread waits for as long as all the locks are waited for together.
    assert sum(entry["wait_ns"] for entry in others) < total_wait(futexes) / 3
    assert not [name for name in IDLERS if name != "expect_news" and waited_in(futexes, name)]
    assert not {episode["lock"] for episode in futexes["episodes"]} - {
        entry["name"] for entry in futexes["locks"]}


def test_a_futex_in_doubt_is_listed_with_the_conditions(futexes):
    assert any("do not behave like locks" in note for note in futexes["notes"])
    if "stripped" not in futexes["build"]:
        assert {"work", "never", "nap"} <= {entry["name"] for entry in futexes["conditions"]}


@pytest.mark.parametrize("library", BUILDS)
def test_waits_that_are_under_way_at_the_attach(lab, library):
    target = lab.target(build("lock_futexes.c", **BUILDS[library]), "attach")
    code = Code(target.pid)
    report = lab.trace_work(target, "locks")
    assert not code.changed()
    target.finish()
    stuck, *others = report["locks"]
    assert (stuck["kind"], stuck["contentions"], stuck["waiting_now"]) == ("futex", 1, 1)
    assert others[0]["wait_ns"] >= 15 * MS
    assert not any(entry.get("waiting_now") for entry in others)
    if "stripped" not in library:
        assert (stuck["name"], stuck["wait_ns"]) == ("stuck", waited_in(report, "stuck_waiter"))
        assert waited_in(report, "stream_waiter") >= 15 * MS
        assert not [name for name in IDLERS if waited_in(report, name)]


def test_attaching_and_dying_under_load(lab):
    target = lab.target(build("lock_futex_load.c", flags="-g"))
    code = Code(target.pid)
    for _ in range(3):
        report = lab.report("locks", "-p", target.pid, "-d", "200ms")
        assert not code.changed() and report["lost"] == 0
        assert waited_in(report, "fight") > 0
        assert sum(entry.get("waiting_now", 0) for entry in report["locks"]) <= 4
    tracer = lab.attach(target, "locks")
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    tracer.finish(status=None)
    assert not code.changed()
    target.work()
    target.finish()


@pytest.mark.parametrize("flags", ["", "-C strip=symbols", "-C opt-level=0"])
def test_rust(lab, flags):
    process, report = lab.traced("locks", "--", build("lock_std.rs", flags=flags))
    took = measured(process)
    assert total_wait(report) == about_all(took["mutex"] + took["rwlock"])
    if "strip" not in flags:
        assert waited_in(report, "lock_std::count") == about(took["mutex"])
        assert (waited_in(report, "lock_std::update") + waited_in(report, "lock_std::consult")
                == about(took["rwlock"]))
        assert {entry["name"] for entry in report["locks"][:2]} == {"lock_std::COUNTER",
                                                                    "lock_std::TABLE"}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cxx_atomic_waits(lab, level):
    program = build("lock_atomics.cc", flags=f"-std=c++20 -g {level}")
    process, report = lab.traced("locks", "--", program)
    took = measured(process)
    assert {name: waited_in(report, name) for name in took} == {
        name: about(ns) for name, ns in took.items()}
    assert total_wait(report) == about_all(sum(took.values()))


def test_java_monitors(lab):
    lab.run("javac", "-d", lab.dir, source("LockMonitors.java"))
    process, report = lab.traced("locks", "--", "java", "-XX:-UsePerfData", "-cp", lab.dir,
                                 "LockMonitors")
    monitor = next(entry for entry in report["locks"] if entry["kind"] == "java")
    assert monitor["wait_ns"] == about(int(process.stdout))
    assert "ObjectMonitor::EnterI" not in str(report["conditions"])
    assert not [entry for entry in report["locks"] if entry["kind"] == "semaphore"]


def test_the_gil(lab):
    script = ("import threading, time\n"
              "def spin():\n"
              "    while time.thread_time() < 0.1: pass\n"
              "threads = [threading.Thread(target=spin) for _ in range(3)]\n"
              "for thread in threads: thread.start()\n"
              "for thread in threads: thread.join()\n")
    report = lab.report("locks", "--", "/usr/bin/python3", "-c", script)
    [gil] = [entry for entry in report["locks"] if entry["kind"] == "gil"]
    assert gil["name"] == "GIL" and gil["wait_ns"] > 200 * MS
    assert gil["address"] not in [entry["address"] for entry in report["conditions"]]


@pytest.mark.parametrize("library", ["glibc", "musl"])
def test_idle_waits_on_semaphores_are_not_contention(lab, library):
    report = lab.report("locks", "--", build("lock_semaphores.c", **BUILDS[library]))
    assert {entry["name"] for entry in report["locks"] if entry["kind"] == "semaphore"
            and entry["wait_ns"] >= 15 * MS} == {"guard", "kept", "parking"}
    assert {entry["name"] for entry in report["conditions"]
            if entry["wait_ns"] >= 15 * MS} == {"jobs", "unused"}


def test_of_pythons_waits_only_those_for_a_lock_are_contention(lab):
    script = """if True:
        import concurrent.futures, threading, time
        lock, event = threading.Lock(), threading.Event()
        def run(function):
            thread = threading.Thread(target=function)
            thread.start()
            return thread
        def want():
            with lock: pass
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            for _ in range(3):
                pool.submit(int).result()
                time.sleep(0.1)
        waiter = run(event.wait)
        run(lambda: time.sleep(0.3)).join()
        event.set()
        with lock:
            rival = run(want)
            time.sleep(0.3)
        """
    report = lab.report("locks", "--", "/usr/bin/python3", "-c", script)
    [entry] = [entry for entry in report["locks"]
               if entry["kind"] == "semaphore" and entry["wait_ns"] > 100 * MS]
    assert (entry["acquisitions"], entry["contentions"]) == (2, 1)
    assert sum(entry["wait_ns"] > 100 * MS for entry in report["conditions"]) >= 3


def test_a_report_with_no_waits_says_what_it_cannot_see(lab):
    text = lab.sonde("locks", "--", "true").stdout
    assert "does not see a program's own spin locks" in " ".join(text.split())


def test_text_and_exports(lab):
    saved = lab.dir / "locks.json"
    lab.sonde("locks", "--json", "-o", saved, "--", build("lock_futexes.c", flags="-g"))
    assert re.search(r"three_states +futex +- +3 ", lab.sonde("report", saved).stdout)
    assert "inlined_waiter" in lab.sonde("report", "--format", "folded", saved).stdout
    assert re.search(r"serving,.*,futex,0,3,", lab.sonde("report", "--format", "csv", saved).stdout)
    events = json.loads(lab.sonde("report", "--format", "perfetto", saved).stdout)["traceEvents"]
    assert any("inline_word" in event["name"] for event in events)
    assert re.search(r"three_states .* 3 to 3", lab.sonde("report", "--diff", saved, saved).stdout)


def test_the_viewer(lab, terminal):
    target = lab.target(build("lock_futexes.c", flags="-g"), "attach")
    shell = terminal()
    shell.expect(r"^\$$")
    shell.enter(shlex.join([str(SONDE), "top", "-p", str(target.pid), "meet"]))
    shell.expect(r"\[Functions\]")
    shell.keys("Tab")
    screen = shell.expect(r"^.stuck +futex +- ")
    assert not re.search(r"^.(work|never|nap) ", screen, re.MULTILINE)
    shell.keys("Enter")
    shell.expect(r"WAITING AT(.|\n)*(stuck|stream)_waiter")
    shell.keys("q")
