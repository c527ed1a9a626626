"""When sonde cannot trace, it names the cause and the remedy, and leaves the target alone."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import IS_ROOT, SONDE, build, tracer_of, wait_until

needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs a second user or capabilities to drop")


def says(process, *patterns):
    for pattern in patterns:
        assert re.search(pattern, process.stderr, re.IGNORECASE), process
    assert process.stderr.startswith("sonde: ") and "sonde: tracing" not in process.stderr


def unharmed(target):
    assert tracer_of(target.pid) == 0
    target.work()
    target.finish()


def test_no_such_process(lab):
    pid = Path("/proc/sys/kernel/pid_max").read_text().strip()  # Pids stay below it.
    says(lab.sonde("time", "-p", pid, "work", status=1), "no (such )?process", pid)
    says(lab.sonde("list", "-p", pid, status=1), "no (such )?process", pid)


def test_one_missing_process_leaves_the_others_alone(lab):
    target = lab.target(build("serve.c"))
    pid = Path("/proc/sys/kernel/pid_max").read_text().strip()
    says(lab.sonde("time", "-p", f"{target.pid},{pid}", "work", status=1), pid)
    unharmed(target)


@needs_root
def test_another_users_process(lab):
    target = lab.target(build("serve.c"))
    says(lab.sonde("time", "-p", target.pid, "work", status=1, user=True), "root|user", "sudo")
    says(lab.sonde("list", "-p", target.pid, status=1, user=True), "root|user", "sudo")
    unharmed(target)


def test_a_process_that_is_not_dumpable(lab):
    target = lab.target(build("serve.c"), "undumpable", user=True)
    says(lab.sonde("time", "-p", target.pid, "work", status=1, user=True), "dumpable", "sudo|root")
    unharmed(target)


@needs_root
def test_root_without_cap_sys_ptrace(lab):
    target = lab.target(build("serve.c"), user=True)
    says(lab.run("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace", SONDE, "time",
                 "-p", target.pid, "work", status=1), "SYS_PTRACE")
    unharmed(target)


def test_already_traced(lab):
    target = lab.target(build("serve.c"))
    strace = lab.start("strace", "-o", "/dev/null", "-p", target.pid)
    wait_until(lambda: tracer_of(target.pid) == strace.pid, "strace to attach")
    says(lab.sonde("time", "-p", target.pid, "work", status=1), "already", "traced", "strace",
         str(strace.pid))
    strace.signal(signal.SIGTERM)
    strace.finish(None)
    unharmed(target)


def test_no_such_function_offers_near_names(lab):
    target = lab.target(build("serve.c"))
    says(lab.sonde("time", "-p", target.pid, "await_reqest", status=1), "await_request")
    unharmed(target)


def test_no_such_function_in_a_stripped_file(lab):
    target = lab.target(build("serve.c", flags="-s"))
    says(lab.sonde("time", "-p", target.pid, "await_request", status=1), "stripped", "debug")
    unharmed(target)


def test_a_32_bit_program(lab):
    program = build("pause_32.S", flags="-m32 -nostdlib -static")
    says(lab.sonde("list", program, status=1), "32-bit")
    try:
        target = lab.target(program)
    except OSError:
        pytest.skip("this kernel does not run 32-bit programs")
    says(lab.sonde("time", "-p", target.pid, "_start", status=1), "32-bit")
    target.finish()
    says(lab.sonde("time", "_start", "--", program, status=1), "32-bit")


def test_a_file_that_is_not_elf(lab):
    (lab.dir / "notes").write_text("not a program\n" * 20)
    says(lab.sonde("list", "notes", status=1), "notes", "not an ELF")


@pytest.mark.parametrize("size", [20, 100, 5000])
def test_a_file_that_is_cut_short(lab, size):
    (lab.dir / "stump").write_bytes(build("serve.c").read_bytes()[:size])
    says(lab.sonde("list", "stump", status=1), "stump", "cut short")


def test_an_unwritable_output_is_found_before_the_command_runs(lab):
    says(lab.sonde("time", "-o", "missing/report", "main", "--", "touch", "ran", status=1),
         "missing/report")
    assert not (lab.dir / "ran").exists()


def test_a_command_that_cannot_be_run(lab):
    says(lab.sonde("time", "main", "--", "./absent", status=127), "absent")
    (lab.dir / "plain").write_text("data")
    says(lab.sonde("time", "main", "--", "./plain", status=126), "plain")


def test_no_process_of_that_name(lab):
    says(lab.sonde("time", "--name", f"absent-{lab.dir.name}", "work", status=1), "absent-", "-p")


@needs_root
def test_a_setuid_program_is_warned_of(lab):
    if os.statvfs(lab.dir).f_flag & os.ST_NOSUID:
        pytest.skip("the scratch folder is mounted nosuid")
    program = lab.copy(build("serve.c"))
    program.chmod(0o4755)
    assert "setuid" in lab.sonde("time", "work", "--", program, user=True).stderr


def test_a_debugger_is_named(lab):
    target = lab.target(build("serve.c"))
    seize = (f"import ctypes; assert ctypes.CDLL(None).ptrace(0x4206, {target.pid}, 0, 0) == 0; "
             "print('ready', flush=True); open(0).read()")
    debugger = lab.target("/usr/bin/python3", "-c", seize)
    says(lab.sonde("locks", "-p", target.pid, status=1), rf"python3 \(pid {debugger.pid}\); detach")
    debugger.finish()
    unharmed(target)


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_sonde_that_comes_first_is_not_called_a_debugger(lab, is_interrupted):
    target = lab.target(build("serve.c"))
    env = {"LD_PRELOAD": str(build("late_attach.c", flags="-shared -fPIC")),
           "LATE_ATTACH_PID": str(target.pid),
           "ASAN_OPTIONS": "verify_asan_link_order=0:" + lab.environment()["ASAN_OPTIONS"]}
    late = lab.attach(target, "time", "work", wait=False, env=env)
    wait_until((lab.dir / "attaching").exists, "the later sonde to reach its attach")
    lab.attach(target, "time", "work")
    if is_interrupted:
        late.signal(signal.SIGINT)
    (lab.dir / "go").touch()
    if is_interrupted:
        assert "interrupted before the probes were in" in late.finish(status=1).stderr
    else:
        late.expect("beside another sonde", "stderr")
    assert "debugger" not in late.stderr
