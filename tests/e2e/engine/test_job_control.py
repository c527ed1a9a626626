"""Stops, continues and the terminal's keys act on a traced program as on any other."""

import json
import os
import shlex
import signal
import time

from harness import SONDE, Code, build, counts, state, tracer_of, wait_until


def stop(target):
    target.signal(signal.SIGSTOP)
    wait_until(lambda: state(target.pid) in "Tt", "the target to stop")


def check_stays_stopped(target):
    """Sends a request, which must go unanswered until the target is continued."""
    answers = target.stdout.count("done\n")
    target.send("go\n")
    time.sleep(0.2)
    assert target.stdout.count("done\n") == answers and state(target.pid) in "Tt"
    target.signal(signal.SIGCONT)
    target.expect("done\n", count=answers + 1)


def test_stopped_at_attach_stays_stopped(lab, engine):
    target = lab.target(build("busy.c"))
    stop(target)
    tracer = lab.attach(target, "time", "--engine", engine, "counted", "hot_*")
    check_stays_stopped(target)
    assert counts(tracer.report(), "counted") == (100, 100)
    target.finish()


def test_stopped_throughout_stays_stopped(lab, engine):
    target = lab.target(build("busy.c"))
    code = Code(target.pid)
    stop(target)
    lab.attach(target, "time", "--engine", engine, "counted", "hot_*").report()
    assert not code.changed()
    check_stays_stopped(target)
    target.finish()


def test_stopped_at_detach_stays_stopped(lab, engine):
    target = lab.target(build("busy.c"))
    code = Code(target.pid)
    tracer = lab.attach(target, "time", "--engine", engine, "counted", "hot_*")
    stop(target)
    assert os.waitid(os.P_PID, target.pid, os.WSTOPPED).si_status == signal.SIGSTOP
    tracer.report()
    assert not code.changed()
    check_stays_stopped(target)
    target.finish()


def test_many_stops_and_continues(lab, engine):
    target = lab.target(build("busy.c"), "signals", "threads")
    tracer = lab.attach(target, "time", "--engine", engine, "counted", "hot_*")
    for number in range(30):
        target.signal(signal.SIGSTOP)
        time.sleep(number % 3 / 1000)
        target.signal(signal.SIGCONT)
        target.work()
    assert counts(tracer.report(), "counted") == (3000, 3000)
    target.finish()


def launch_in_shell(lab, terminal, engine):
    shell = terminal()
    shell.enter(shlex.join([str(SONDE), "time", "--engine", engine, "--json", "-o", "report.json",
                            "work", "--", str(build("serve.c"))]))
    shell.expect("^ready$")
    shell.enter("first")
    shell.expect("^first\ndone$")
    return shell


def test_ctrl_z_and_fg(lab, terminal, engine):
    shell = launch_in_shell(lab, terminal, engine)
    for line in "second", "third":
        shell.keys("C-z")
        shell.expect(r"Stopped[\s\S]*\n\$\s*\Z")
        shell.enter("clear; fg")
        shell.expect("Stopped", present=False)
        shell.expect("serve$")
        shell.enter(line)
        shell.expect(f"^{line}\ndone$")
    shell.keys("C-d")
    shell.enter("echo status $?")
    shell.expect("status 0$")
    assert counts(json.loads((lab.dir / "report.json").read_text()), "work") == (300, 300)


def test_ctrl_c_ends_the_command_and_reports(lab, terminal, engine):
    shell = launch_in_shell(lab, terminal, engine)
    shell.keys("C-c")
    shell.enter("echo status $?")
    shell.expect("status 130$")
    assert counts(json.loads((lab.dir / "report.json").read_text()), "work") == (100, 100)


def test_suspending_sonde_does_not_stall_an_attached_target(lab, terminal, engine):
    target = lab.target(build("serve.c"))
    shell = terminal(rows=60)  # The histogram may have a row for each power of two.
    shell.enter(f"{shlex.quote(str(SONDE))} time --engine {engine} work -p {target.pid}")
    shell.expect("sonde: tracing")
    shell.keys("C-z")
    shell.expect("Stopped")
    target.work()
    shell.enter("kill -INT %1; fg")
    shell.expect(r"^work +100 ")
    assert tracer_of(target.pid) == 0
