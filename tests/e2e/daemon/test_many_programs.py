"""The daemon's descriptors follow what is running, and not all that ever ran."""

import os
import sys

import pytest

from harness import SONDE, build, tracer_of, wait_until

ROUNDS = 150
RUNNER = f"""
import ctypes, _ctypes, os, shutil, subprocess, sys
source, how = sys.argv[1:]
print("ready", flush=True)
sys.stdin.readline()
for number in range({ROUNDS}):
    path = shutil.copy(source, f"./copy-{{number}}")
    if how == "load":
        library = ctypes.CDLL(path)
        library.work(1)
        _ctypes.dlclose(library._handle)
    else:
        subprocess.run([path], check=True)
    if how != "keep":
        os.unlink(path)
print("done", flush=True)
sys.stdin.read()
"""


def run_copies(lab, how, start_tracer):
    """Returns the tracer, once its daemon is back at about the descriptors that it began with."""
    source = build("short_lived.c", flags="-g -shared -fPIC" if how == "load" else "-g")
    target = lab.target(sys.executable, "-c", RUNNER, source, how)
    tracer = start_tracer(target.pid)
    descriptors = f"/proc/{tracer_of(target.pid)}/fd"
    before = len(os.listdir(descriptors))
    target.work()
    wait_until(lambda: len(os.listdir(descriptors)) < before + ROUNDS // 4,
               "the files of ended programs to be closed", timeout_s=10)
    return tracer


@pytest.mark.parametrize("how", ["delete", "keep", "load"])
def test_time(lab, how):
    tracer = run_copies(lab, how, lambda pid: lab.attach(pid, "time", "-f", "copy-*:work"))
    functions = tracer.report()["functions"]
    assert sorted((entry["object"], entry["calls"]) for entry in functions) == sorted(
        (f"copy-{number}", 1) for number in range(ROUNDS))


def test_a_function_of_an_ended_program_keeps_its_source_line(lab):
    tracer = run_copies(lab, "delete", lambda pid: lab.attach(pid, "time", "-f", "copy-40:work"))
    (entry,) = tracer.report()["functions"]
    assert "short_lived.c:" in entry["location"]


def test_profile(lab):
    tracer = run_copies(lab, "delete", lambda pid: lab.attach(pid, "profile", "-f", "--hz", 999))
    assert any("work" in sample["stack"] for sample in tracer.report()["samples"])


@pytest.mark.parametrize("how", ["delete", "keep"])
def test_locks(lab, how):
    tracer = run_copies(lab, how, lambda pid: lab.attach(pid, "locks", "-f", "--all"))
    locks = [entry for entry in tracer.report()["locks"] if entry.get("first_used") == "work"]
    assert len(locks) == ROUNDS
    for entry in locks:
        assert entry["name"].startswith("lock") and entry["acquisitions"] == 1
        assert "short_lived.c:" in entry["waiters"][0]["stack_locations"][0]


def test_programs_at_the_same_address_keep_their_own_names(lab):
    programs = [build("short_lived.c", flags=f"-g -no-pie -Dwork={name}", name=name)
                for name in ("toil", "slog")]
    report = lab.report("locks", "-f", "--", "sh", "-c", '"$0" && "$1"; :', *programs)
    assert {"toil", "slog"} <= {entry.get("first_used") for entry in report["locks"]}


def total(tracer):
    return sum(int(line.split()[-1]) for line in tracer.interrupt().stdout.splitlines() if line)


def test_script(lab):
    script = "pid$target::work:entry { @[probefunc] = count(); }"
    assert total(run_copies(lab, "delete", lambda pid: lab.tracer(
        "-Z", "--follow", "-p", pid, "-n", script))) == ROUNDS


def test_a_script_that_names_addresses_does_not_run_out_of_descriptors(lab):
    script = "pid$target::work:entry { @[ufunc(uregs[R_PC])] = count(); }"

    def start(pid):
        tracer = lab.start("prlimit", "--nofile=128", SONDE, "-Z", "--follow", "-p", pid, "-n",
                           script)
        tracer.expect("sonde: tracing", "stderr")
        return tracer

    tracer = run_copies(lab, "delete", start)
    assert total(tracer) == ROUNDS
    assert f"copy-{ROUNDS - 1}`work" in tracer.stdout
