"""Several commands on one process: they share its daemon, and each has its own figures."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import time
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from hard_programs import CASES, expected, install, variants
from harness import (IS_ROOT, SONDE, Code, alive, build, check_consistent, children, counts,
                     function, proc_status, source, tracer_of, wait_until)
from killing import remains
from pythons import DEBIAN

SCRIPT = """pid$target::serve:entry { @["served"] = count(); }
            syscall::getppid:entry { @["asked"] = count(); }"""
COMMANDS = {
    "time": ["time", "serve", "wrap"],
    "top": ["top", "--max-overhead", "0", "serve"],
    "locks": ["locks", "--all"],
    "heap": ["heap", "--sample", "0"],
    "profile": ["profile", "--wall", "--hz", "200"],
    "script": ["-q", "-n", SCRIPT],
}


@pytest.fixture
def target(lab):
    return lab.target(build("counter.c", flags="-g"))


def begin(lab, target, kind, wait=True):
    if kind != "script":
        return lab.attach(target, *COMMANDS[kind], wait=wait)
    return (lab.tracer if wait else lambda *words: lab.start(SONDE, *words))(
        *COMMANDS[kind], "-p", getattr(target, "pid", target))


def customers_seen(kind, tracer, status=0):
    """Ends a command, and returns how many customers it saw served; None for a profile."""
    if status == 0:
        tracer.interrupt()
    else:
        tracer.finish(status)
    if kind == "script":
        seen = dict(line.split() for line in tracer.stdout.splitlines() if line)
        assert status or seen.get("asked") == seen.get("served"), tracer
        return int(seen.get("served", 0))
    report = json.loads(tracer.report_path.read_text())
    assert not report["lost"]
    if kind == "locks":
        return sum(lock["acquisitions"] for lock in report["locks"]
                   if lock["name"] == "counter_lock")
    if kind == "heap":
        return sum(site["allocations"] for site in report["sites"] if "wrap" in site["stack"])
    if kind == "profile":
        assert report["kind"] == "profile"
        return None
    check_consistent(report)
    assert function(report, "serve")["calls"] == function(report, "serve")["returns"]
    return function(report, "serve")["calls"]


def check_seen(kind, tracer, customers, status=0):
    assert customers_seen(kind, tracer, status) in (customers, None), kind


def pairs():
    """`make test` has each command with itself, and before and after one other."""
    kinds = list(COMMANDS)
    for (i, first), (j, second) in itertools.product(enumerate(kinds), repeat=2):
        is_quick = (j - i) % len(kinds) in (0, 1)
        yield pytest.param(first, second, marks=[] if is_quick else [pytest.mark.soak])


@pytest.mark.parametrize("first,second", pairs())
def test_each_counts_its_own_time_and_the_last_detaches(lab, target, first, second):
    code, before = Code(target.pid), remains(target.pid)
    older = begin(lab, target, first)
    daemon = tracer_of(target.pid)
    target.work()
    newer = begin(lab, target, second)
    assert "beside another sonde" in newer.stderr
    target.work()
    check_seen(first, older, 200)
    assert tracer_of(target.pid) == daemon
    target.work()
    target.work()
    check_seen(second, newer, 300)
    assert not tracer_of(target.pid) and not code.changed() and remains(target.pid) == before
    wait_until(lambda: not alive(daemon), "the daemon to end")
    assert not list(lab.sockets().iterdir())
    target.work()


@pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
def test_a_guest_removes_only_its_own_probes(lab, user, engine):
    target = lab.target(build("counter.c", flags="-g"), user=user)
    first = lab.attach(target, "time", "--engine", engine, "serve", user=user)
    code = Code(target.pid)
    for words in ["time", "tiny", "await_order"], ["locks"], ["heap"]:
        guest = lab.attach(target, *words, "--engine", engine, user=user)
        assert code.changed()
        target.work()
        guest.report()
        assert not code.changed()
    assert counts(first.report(), "serve") == (300, 300)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak)
                                       for seed in range(1, 40))])
def test_commands_may_end_in_any_order_and_any_way(lab, target, seed):
    chance, code = random.Random(seed), Code(target.pid)
    kinds = chance.sample(2 * list(COMMANDS), 2 * len(COMMANDS))
    running = [(kind, begin(lab, target, kind)) for kind in kinds]
    chance.shuffle(running)
    for rounds, (kind, tracer) in enumerate(running, 1):
        target.work()
        if rounds % 2 == seed % 2:
            check_seen(kind, tracer, 100 * rounds)
        else:
            tracer.signal(signal.SIGKILL)
    wait_until(lambda: not tracer_of(target.pid), "the detach")
    assert not code.changed()
    target.work()


def test_every_command_reports_if_the_daemon_is_killed(lab, target):
    code, before = Code(target.pid), remains(target.pid)
    founder = begin(lab, target, "time")
    target.work()
    running = [(kind, begin(lab, target, kind)) for kind in COMMANDS]
    founder.signal(signal.SIGKILL)  # So the guests are the only guardians.
    founder.finish(-signal.SIGKILL)
    target.work()
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    for kind, tracer in running:
        check_seen(kind, tracer, 100, status=1)
        assert "the probes were removed" in tracer.stderr
    assert not code.changed() and remains(target.pid) == before
    assert not list(lab.sockets().iterdir())
    target.work()


def test_a_signal_to_the_daemon_ends_every_trace(lab, target):
    running = [(kind, begin(lab, target, kind)) for kind in ("locks", "time", "script")]
    target.work()
    os.kill(tracer_of(target.pid), signal.SIGTERM)
    for kind, tracer in running:
        check_seen(kind, tracer.finish(), 100)


@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.soak)])
def test_commands_that_start_at_once_while_another_ends(lab, rounds):
    targets = [lab.target(build("counter.c", flags="-g")) for _ in range(2)]
    pids, leaving = [target.pid for target in targets], []
    for _ in range(rounds):
        tracers = [lab.attach(order[0], "time", "serve", "-p", order[1], wait=False)
                   for order in (pids, pids[::-1], pids)]
        for tracer in leaving:
            tracer.signal(signal.SIGINT)
        for tracer in tracers:
            tracer.expect("sonde: tracing", "stderr")
        for target in targets:
            target.work()
        for tracer in tracers[1:]:
            assert counts(tracer.report(), "serve") == (200, 200)
        leaving = tracers[:1]


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(30))
def test_a_busy_target_survives_commands_that_start_stop_and_die(lab, target, seed):
    """No step waits for the one before it to finish."""
    chance, code, running = random.Random(seed), Code(target.pid), []
    for _ in range(14):
        target.send(chance.choice(["go\n" * 30, "fork\n" * 10, "busy\n"]))
        step = chance.random() if running else 0
        if step < 0.55:
            running.append(begin(lab, target, chance.choice(list(COMMANDS)), wait=False))
        elif step < 0.85:
            chance.choice(running).signal(chance.choice([signal.SIGKILL, signal.SIGINT,
                                                         signal.SIGHUP, signal.SIGSTOP]))
        elif daemon := tracer_of(target.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(daemon, chance.choice([signal.SIGKILL, signal.SIGTERM]))
        time.sleep(chance.random() * 0.08)
    for number in signal.SIGCONT, signal.SIGINT:
        for tracer in running:
            tracer.signal(number)
    for tracer in running:
        assert "Operation not permitted" not in tracer.finish(None).stderr
    wait_until(lambda: not tracer_of(target.pid), "the detach")
    lab.sonde("time", "serve", "-d", "1ms", "-p", target.pid)  # No guardian may have been left.
    assert not code.changed()
    target.finish()


@pytest.mark.parametrize("how", ["target-ends", "first-ends", "first-killed"])
def test_the_first_command_launched_the_program(lab, how):
    first = lab.target(SONDE, "time", "--json", "-o", "first", "serve", "--",
                       build("counter.c", flags="-g"))
    first.expect("sonde: tracing", "stderr")
    pid = int(re.search(r"\(pid (\d+)\)", first.stderr)[1])
    first.work()
    guest = lab.attach(pid, "time", "serve")
    first.work()
    if how == "first-killed":
        first.signal(signal.SIGKILL)
        assert first.ended(60)
    elif how == "first-ends":
        first.signal(signal.SIGTERM)
        wait_until((lab.dir / "first").exists, "the first report")
    first.send("go\n")
    first.finish(-signal.SIGKILL if how == "first-killed" else 0)
    report = guest.finish().report()
    assert counts(report, "serve") == (200, 200) and report["exit_status"] == 0
    if how != "first-killed":
        calls = 300 if how == "target-ends" else 200
        assert counts(json.loads((lab.dir / "first").read_text()), "serve") == (calls, calls)


def test_the_daemon_lets_go_of_the_first_commands_pipes(lab, target):
    first = lab.start("sh", "-c", '"$0" -q -n "$1" -p $2 2>&1 7>&1 | cat', SONDE,
                      "syscall::getppid:entry { exit(0); }", target.pid)
    first.expect("sonde: tracing")
    guest = begin(lab, target, "time")
    target.work()
    first.finish()
    target.work()
    check_seen("time", guest, 200)


def test_the_daemon_lets_go_of_the_first_commands_locks(lab, target):
    first = lab.start("flock", "lock", SONDE, "-q", "-n", "syscall::getppid:entry { exit(0); }",
                      "-p", target.pid)
    first.expect("sonde: tracing", "stderr")
    guest = begin(lab, target, "time")
    target.work()
    first.finish()
    lab.run("flock", "lock", "true")
    check_seen("time", guest, 100)


def test_a_duration_ends_only_its_own_trace(lab, target):
    first = begin(lab, target, "time")
    report = lab.report("time", "-d", "50ms", "serve", "await_order", "-p", target.pid)
    (call,) = function(report, "await_order")["in_flight"]
    assert call["before_attach"]
    target.work()
    check_seen("time", first, 100)


# ---- Which processes each command sees ----


def test_each_has_its_own_processes(lab):
    one, two = (lab.target(build("counter.c", flags="-g")) for _ in range(2))
    code = Code(two.pid)
    first = lab.attach(one, "time", "serve")
    both = lab.attach(one, "time", "serve", "-p", two.pid)
    second = begin(lab, two, "script")
    one.work()
    two.work()
    two.work()
    assert counts(both.report(), "serve") == (300, 300)
    check_seen("script", second, 200)
    assert not tracer_of(two.pid) and not code.changed()
    late = lab.attach(two, "locks", "--all", "-p", one.pid)
    one.finish()
    assert counts(first.finish().report(), "serve") == (100, 100)
    two.work()
    check_seen("locks", late, 100)


@pytest.mark.parametrize("follower_is_first", [True, False])
def test_only_a_command_that_follows_sees_children(lab, target, follower_is_first):
    def follow():
        return lab.attach(target, "time", "-f", "serve")

    follower = follow() if follower_is_first else None
    others = [(kind, begin(lab, target, kind)) for kind in ("time", "locks", "script")]
    follower = follower or follow()
    target.work("fork")
    target.work()
    assert counts(follower.report(), "serve") == (110, 110)
    target.work("fork")
    for kind, tracer in others:
        check_seen(kind, tracer, 100)


@pytest.mark.parametrize("child_is_first", [True, False])
def test_a_child_is_shared_with_a_command_that_follows_its_parent(lab, child_is_first):
    parent = lab.target("sh", "-c", '"$0"; exit', build("counter.c", flags="-g"))
    (child,) = children(parent.pid)
    own = begin(lab, child, "locks") if child_is_first else None
    follower = lab.attach(parent, "time", "-f", "serve")
    own = own or begin(lab, child, "locks")
    parent.work()
    assert counts(follower.report(), "serve") == (100, 100) and not tracer_of(parent.pid)
    parent.work()
    check_seen("locks", own, 200)


# ---- Timing beside timing ----


@pytest.mark.parametrize("flags", [[], ["--engine", "trap"], ["--no-agent"]],
                         ids=["jumps", "traps", "no-agent"])
def test_self_time_leaves_out_only_what_the_same_command_times(lab, target, flags):
    tracers = [lab.attach(target, "time", *flags, *functions)
               for functions in (["serve"], ["serve", "wrap"], ["wrap"], ["serve"])]
    target.work()
    outer, both, inner, late = (tracer.report() for tracer in tracers)
    assert [entry["name"] for entry in inner["functions"]] == ["wrap"]
    for report in outer, late:
        serve = function(report, "serve")
        assert serve["self_ns"] == serve["total_ns"] == function(both, "serve")["total_ns"]
    wrap = function(both, "wrap")
    assert wrap["total_ns"] == function(inner, "wrap")["total_ns"] and wrap["returns"] == 100
    assert serve["total_ns"] - wrap["total_ns"] <= function(both, "serve")["self_ns"]
    assert function(both, "serve")["self_ns"] < serve["total_ns"]


def test_each_has_its_own_slow_calls(lab, target):
    never, always, plain = (lab.attach(target, "time", *flags, "serve")
                            for flags in (["--slower", "1m"], ["--slower", "1us"], []))
    target.work()
    slowest = function(always.report(), "serve")["slowest"]
    assert slowest and all(call["stack"][0] == "serve" for call in slowest)
    assert not any(function(tracer.report(), "serve").get("slowest") for tracer in (never, plain))


def test_each_says_why_its_own_calls_were_slow(lab, target):
    tracers = [lab.attach(target, "time", "--why", name) for name in ("serve", "await_order")]
    target.work()
    lab.run("sleep", "0.05")
    target.work()
    waited = function(tracers[1].report(), "await_order")
    assert waited["why"]["blocked_ns"] > 0 and waited["slowest"][0]["why"]
    assert [entry["name"] for entry in tracers[0].report()["functions"]] == ["serve"]


def test_a_call_in_flight_belongs_to_those_who_saw_it_begin(lab, target):
    """Each guest gets the slot of the one before it, while that one's last call is still open."""
    first = lab.attach(target, "time", "await_order")
    for _ in range(3):
        guest = lab.attach(target, "time", "await_order")
        target.work()
        target.work()
        wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 "), "read")
        entry = function(guest.report(), "await_order")
        assert (entry["calls"], entry["returns"], entry.get("abandoned", 0)) == (2, 1, 0)
        assert [call.get("before_attach", False) for call in entry["in_flight"]] == [False]
    assert counts(first.report(), "await_order") == (6, 5)


def test_lines_are_timed_twice(lab, target):
    lines = source("counter.c").read_text().splitlines()
    line = lines.index("\twrap(1000);") + 1
    place = f"counter.c:{line - 1}-{line}"
    tracers = [lab.attach(target, "time", place, "wrap") for _ in range(2)]
    target.work()
    for report in (tracer.report() for tracer in tracers):
        region = function(report, place)
        assert counts(report, place) == (100, 100) and region["total_ns"] > 100 * 35_000
        assert region["self_ns"] + function(report, "wrap")["total_ns"] == region["total_ns"]


def test_python_functions_are_timed_twice(lab):
    target = lab.target(DEBIAN, source("timed.py"), "calls", "resumables", "eval_frame")
    patterns = ["timed.py:handle"], ["timed.py:*"], ["timed.py:*"]
    tracers = [lab.attach(target, "time", *pattern) for pattern in patterns]
    target.work("calls")
    handle = function(tracers[0].report(), "handle")
    assert (handle["returns"], handle["self_ns"]) == (10, handle["total_ns"])
    target.work("resumables")
    reports = [tracer.report() for tracer in tracers[1:]]
    assert counts(reports[0], "tiny") == (10_000, 10_000)
    assert len({frozenset((entry["name"], entry["calls"], entry["returns"])
                          for entry in report["functions"]) for report in reports}) == 1
    target.work("eval_frame")
    assert target.stdout.split()[-2] != "set"


TIMED_TWICE = [name for name, case in CASES.items() if not {"attach", "options"} & set(case)]


@pytest.mark.parametrize("name", TIMED_TWICE)
def test_a_hard_program_is_timed_twice(lab, name):
    case = CASES[name]
    install(lab, case, *variants(case)[0])
    shell = lab.target("sh", "-c", 'echo ready; read go; exec ./target "$@"', "sh",
                       *case.get("arguments", []))
    tracers = [lab.attach(shell, "time", "-f", *case.get("functions", case["expect"]))
               for _ in range(2)]
    shell.send("go\n")
    status = case.get("status", 0)
    shell.finish(status if status <= 128 else 128 - status)
    first, second = (sorted((entry["name"], entry["calls"], entry["returns"])
                            for entry in tracer.finish().report()["functions"])
                     for tracer in tracers)
    assert first == second
    for glob, figures in expected(case, shell.stderr).items():
        rows = [row for row in first if fnmatchcase(row[0], glob)]
        for column, key in (1, "calls"), (2, "returns"):
            if key in figures:
                assert figures[key][0] <= sum(row[column] for row in rows), (glob, key)


# ---- The cost of the others ----


@pytest.mark.alone
@pytest.mark.parametrize("words", [["time", "tiny"],
                                   ["-q", "-n", "pid$target::tiny:entry { @ = count(); }"]],
                         ids=["time", "script"])
def test_the_cost_of_another_commands_probes_is_taken_out(lab, target, words):
    """Waits for a processor count in a call's time, so the least of several is compared."""
    def rush_cpu_ns():
        target.work("rush")
        return int(target.stdout.split()[-2])

    alone_ns = min(rush_cpu_ns() for _ in range(3))
    lab.tracer(*words, "-p", target.pid)
    caller = lab.attach(target, "time", "rush")
    probed_ns = min(rush_cpu_ns() for _ in range(5))
    report = caller.report()
    rush = function(report, "rush")
    assert probed_ns > 4 * alone_ns and rush["self_ns"] == rush["total_ns"]
    assert rush["total_ns"] < report["duration_ns"] - 5 * (probed_ns - alone_ns) * 0.4


@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
def test_a_profile_leaves_out_another_commands_probes(lab, target, sampler):
    lab.attach(target, "time", "tiny")
    target.send("busy\n")
    profile = lab.attach(target, "profile", "--hz", "999", "--sampler", sampler, "-i", "50ms")

    def samples_in(report, name):
        return sum(row["count"] for row in report["samples"] if row["stack"][0] == name)

    wait_until(lambda: profile.report_path.exists()
               and samples_in(json.loads(profile.report_path.read_text()), "steady") > 40,
               "samples")
    report = profile.report()
    assert any("own probes" in note for note in report["notes"])
    assert samples_in(report, "tiny") < 3 * samples_in(report, "steady")
    lost = [row for row in report["samples"]
            if "main" not in row["stack"] and row["stack"][0] not in ("[kernel]", "[unsampled]")]
    assert sum(row["count"] for row in lost) < samples_in(report, "steady") / 4, lost


def test_no_probe_is_paused_for_another_commands_cost(lab, target):
    lab.sonde("start", "steady", "-p", target.pid)
    guest = lab.attach(target, "time", "tiny")
    target.send("busy\n")
    wait_until(lambda: counts(lab.report("status", "-p", target.pid), "steady")[0] > 10_000,
               "a second or so of work")
    assert guest.report()["overhead_percent"] > 20
    steady = function(lab.report("stop", "-p", target.pid), "steady")
    assert steady["calls"] and not steady.get("paused") and not steady.get("paused_ns")


# ---- Address space ----

GB = 1 << 30


def size_of(pid):
    return int(proc_status(pid)["VmSize"].split()[0]) << 10


@pytest.mark.parametrize("limit", [2 * GB, 16 * GB])
@pytest.mark.parametrize("place", [0, 1], ids=["first", "second"])
def test_a_target_with_a_limit_keeps_its_room(lab, target, limit, place):
    limited = lab.target("prlimit", f"--as={limit}", build("counter.c", flags="-g"))
    before, pids = size_of(limited.pid), [target.pid]
    pids.insert(place, limited.pid)
    tracer = lab.attach(pids[0], "time", "serve", "-p", pids[1])
    limited.work()
    assert size_of(limited.pid) - before < 1.2 * GB
    check_seen("time", tracer, 100)


@pytest.mark.parametrize("launched", [False, True])
def test_a_target_may_set_itself_a_limit(lab, launched):
    shell = ["sh", "-c", 'echo ready; read go; ulimit -v 1500000; exec "$0"',
             build("counter.c", flags="-g")]
    words = ["-Z", "-q", "-n", "pid$target::serve:entry { @ = count(); }"]
    if launched:
        target = tracer = lab.target(SONDE, "time", "--json", "-o", "report", "serve", "--", *shell)
    else:
        target = lab.target(*shell)
        tracer = lab.tracer(*words, "-p", target.pid)
    target.send("go\ngo\n")
    target.finish()
    if launched:
        assert counts(json.loads((lab.dir / "report").read_text()), "serve") == (100, 100)
    else:
        assert tracer.finish().stdout.split() == ["100"]


def test_a_guests_target_with_a_limit_is_not_crowded_out(lab, target):
    first = begin(lab, target, "time")
    limited = lab.target("prlimit", f"--as={3 * GB}", build("counter.c", flags="-g"))
    text = lab.sonde("time", "serve", "-p", target.pid, limited.pid, status=1).stderr
    assert "a command of its own" in text
    assert counts(lab.trace_work(limited, "time", "serve"), "serve") == (100, 100)
    target.work()
    check_seen("time", first, 100)


def test_every_analysis_fits_beside_one_that_follows(lab, target):
    follower = lab.attach(target, "time", "-f", "serve")
    running = [(kind, begin(lab, target, kind)) for kind in ("locks", "heap", "profile", "script")]
    target.work()
    for kind, tracer in [*running, ("time", follower)]:
        check_seen(kind, tracer, 100)


# ---- Scripts ----


def test_a_guests_script_has_its_own_files_macros_and_status(lab, target):
    first = lab.tracer("-q", "-n", SCRIPT, "-p", target.pid)
    (lab.dir / "own").mkdir()
    (lab.dir / "own" / "limit.h").write_text("#define LIMIT 42\n")
    (lab.dir / "own" / "script.d").write_text("""#include "limit.h"
        #pragma D option quiet
        pid$target::serve:entry /args[0] == LIMIT/ { printf("%s %d\\n", $$1, STEP); exit(3); }""")
    guest = lab.start("sh", "-c", 'cd own; exec "$0" -C -D STEP=7 -s script.d -p $1 word', SONDE,
                      target.pid)
    guest.expect("sonde: tracing", "stderr")
    target.work()
    assert guest.finish(3).stdout.split() == ["word", "7"]
    target.work()
    check_seen("script", first, 200)


@pytest.mark.parametrize("rounds", [20, pytest.param(1000, marks=pytest.mark.soak)])
def test_guests_leave_nothing_in_the_daemon(lab, target, rounds):
    def visit():
        for words in ["time", "serve"], ["-x", "dynvarsize=64m", "-n", "BEGIN { a[1] = 1; }"]:
            lab.sonde(*words, "-d", "1ms", "-p", target.pid)

    def descriptors():
        return len(os.listdir(f"/proc/{tracer_of(target.pid)}/fd"))

    first = begin(lab, target, "time")
    visit()
    most = descriptors()
    for _ in range(rounds):
        visit()
    wait_until(lambda: descriptors() <= most + 4, "the last guest's descriptors to be closed")
    target.work()
    check_seen("time", first, 100)


# ---- Refusals ----


def test_a_guest_that_is_refused_disturbs_nobody(lab, target):
    first = begin(lab, target, "time")
    code = Code(target.pid)
    for words, cause in [(["time", "srve"], "serve"),
                         (["time", "wrap", "--engine", "trap"], "leave out --engine trap"),
                         (["time", "wrap", "--no-agent"], "leave out --no-agent"),
                         (["locks", "--acquire", "tkae", "--release", "wrap"], "tkae"),
                         (["time", "wrap", "-p", 2**22 + 1], str(2**22 + 1))]:
        assert cause in lab.sonde(*words, "-p", target.pid, status=1).stderr
        assert not code.changed()
    target.work()
    check_seen("time", first, 100)


def test_the_first_command_that_probes_chooses_the_kind_of_probe(lab, target):
    begin(lab, target, "profile")
    chooser = lab.attach(target, "time", "--engine", "trap", "serve")
    later = lab.attach(target, "time", "wrap")
    assert "chose --engine trap" in later.stderr and "chose" not in chooser.stderr
    assert function(later.report(), "wrap")["engine"] == "trap"
    chooser.report()
    assert function(lab.trace_work(target, "time", "wrap"), "wrap")["engine"] == "jump"


def test_processes_of_two_daemons_are_refused(lab):
    targets = [lab.target(build("counter.c", flags="-g")) for _ in range(2)]
    for target in targets:
        begin(lab, target, "time")
    text = lab.sonde("locks", "-p", *(target.pid for target in targets), status=1).stderr
    assert "two daemons" in text and all(str(tracer_of(each.pid)) in text for each in targets)


def test_another_build_is_refused(lab, target):
    notes = lab.run("readelf", "-n", SONDE).stdout
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
    other = lab.copy(SONDE, "other")
    other.write_bytes(SONDE.read_bytes().replace(build_id, build_id[::-1]))
    first = begin(lab, target, "time")
    text = lab.run(other, "locks", "-p", target.pid, status=1).stderr
    assert "another version" in text and f"daemon {tracer_of(target.pid)}: sonde time" in text
    target.work()
    check_seen("time", first, 100)


def test_a_daemon_with_no_socket_here_is_refused(lab, target):
    begin(lab, target, "time")
    elsewhere = {"XDG_RUNTIME_DIR": str(lab.private_dir("elsewhere"))}
    for words in ["time", "serve"], ["stop"]:
        text = lab.sonde(*words, "-p", target.pid, status=1, env=elsewhere).stderr
        assert f"'kill {tracer_of(target.pid)}'" in text and "XDG_RUNTIME_DIR" in text


@pytest.mark.skipif(not IS_ROOT, reason="needs a second user")
@pytest.mark.parametrize("first_is_user", [True, False])
def test_another_users_daemon_is_refused(lab, first_is_user):
    target = lab.target(build("counter.c", flags="-g"), user=True)
    first = lab.attach(target, "time", "serve", user=first_is_user)
    text = lab.sonde("locks", "-p", target.pid, status=1, user=not first_is_user).stderr
    assert f"another user, {'nobody' if first_is_user else 'root'}" in text
    target.work()
    check_seen("time", first, 100)


@pytest.mark.skipif(not IS_ROOT, reason="needs a capability to drop")
def test_a_guest_gains_no_privilege(lab, target):
    begin(lab, target, "time")
    guest = lab.run("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace", SONDE,
                    "locks", "-p", target.pid, status=1)
    assert "it has CAP_SYS_PTRACE" in guest.stderr
