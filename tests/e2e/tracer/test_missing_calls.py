"""Kernels and sandboxes that lack a call. A seccomp filter on sonde stands in for them."""

import errno
import json
import signal
import time

import pytest

from harness import SONDE, Code, build, counts, function
from namespaces import forbid

OPTIONAL = ["pidfd_open", "pidfd_getfd", "process_vm_readv", "process_vm_writev", "close_range",
            "openat2", "perf_event_open", "timer_create"]
REQUESTS = {"PTRACE_GET_SYSCALL_INFO": 0x420e, "PTRACE_GETSIGMASK": 0x420a,
            "PTRACE_PEEKSIGINFO": 0x4209, "PTRACE_INTERRUPT": 0x4207}
GET_RSEQ_CONFIGURATION = 0x420f
lacking = pytest.mark.parametrize("action", [errno.ENOSYS, "kill"])


def without_optional(action):
    return forbid(*(f"{action}:{call}" for call in OPTIONAL))


def attach(lab, prefix, target, *arguments):
    tracer = lab.start(*prefix, SONDE, *arguments, "--json", "-p", target.pid)
    tracer.expect("sonde: tracing", "stderr")
    return tracer


def report_of(tracer):
    return json.loads(tracer.interrupt().stdout)


@pytest.mark.parametrize("request_name", REQUESTS)
@pytest.mark.parametrize("action", [errno.EIO, "kill"])
def test_a_missing_ptrace_request_is_named(lab, request_name, action):
    target = lab.target(build("serve.c"))
    prefix = forbid(f"{action}:ptrace:{REQUESTS[request_name]}")
    for where in ["-p", target.pid], ["--", "touch", "launched"]:
        message = lab.run(*prefix, SONDE, "time", "work", *where, status=1).stderr
        assert request_name in message and "Linux 5.3" in message
    assert not (lab.dir / "launched").exists()
    target.work()
    target.finish()


def test_without_writes_to_code_only_a_profile_goes_ahead(lab):
    target = lab.target(build("serve.c"))
    prefix = forbid(f"{errno.EIO}:pwrite64")
    refusal = lab.run(*prefix, SONDE, "time", "work", "-p", target.pid, status=1)
    assert "/proc/PID/mem" in refusal.stderr
    lab.run(*prefix, SONDE, "profile", "-d", "0.1", "-p", target.pid)
    target.work()
    target.finish()


@pytest.mark.parametrize("way", ["time", "start", "script"])
def test_code_that_cannot_be_restored_is_a_failure(lab, way):
    target = lab.target(build("serve.c"))
    code = Code(target.pid)
    preload = build("failing_writes.c", flags="-shared -fPIC", name="failing_writes.so")
    options = lab.environment()["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    script = "pid$target::work:entry { @ = count(); }"
    arguments = ["-n", script] if way == "script" else [way, "work"]
    tracer = lab.tracer(*arguments, "-p", target.pid,
                        env={"LD_PRELOAD": str(preload), "ASAN_OPTIONS": options})
    target.work()
    (lab.dir / "fail").touch()
    if way == "start":
        tracer = lab.start(SONDE, "stop", "-p", target.pid)
    else:
        tracer.signal(signal.SIGINT)
    assert f"could not restore process {target.pid}" in tracer.finish(status=1).stderr
    assert "100" in tracer.stdout.split()
    target.work()
    assert code.changed()
    lab.attach(target, "time", "work").interrupt()
    assert not code.changed()
    target.work()
    target.finish()


@lacking
def test_blocked_transfers_go_through_whole(lab, engine, action):
    target = lab.target(build("blocked_transfers.c"))
    for _ in range(2):
        attach(lab, without_optional(action), target, "time", "--engine", engine,
               "transfer").interrupt()
    target.work()
    target.finish()


@lacking
def test_waits_time_out_as_if_untraced(lab, engine, action):
    target = lab.target(build("timeouts.c"))
    tracer = attach(lab, without_optional(action), target, "time", "--engine", engine, "wait_once")
    target.work()
    assert counts(report_of(tracer), "wait_once")[1] >= 8
    target.work()
    target.finish()


@lacking
def test_a_profile_has_its_stacks(lab, action):
    target = lab.target(build("serve.c"))
    output = lab.run(*without_optional(action), SONDE, "profile", "--wall", "-d", "0.3",
                     "--format", "folded", "-p", target.pid).stdout
    assert ";main;" in output
    target.finish()


@lacking
def test_a_background_trace_keeps_no_descriptor_of_its_caller(lab, action):
    target = lab.target(build("serve.c"))
    lab.run(*without_optional(action), "flock", "lock", SONDE, "start", "work", "-p", target.pid)
    lab.run("flock", "--nonblock", "lock", "true")
    target.work()
    report = json.loads(lab.sonde("stop", "--json", "-p", target.pid).stdout)
    assert function(report, "work")["returns"] == 100
    target.finish()


def test_a_restartable_sequence_is_aborted_on_an_old_kernel(lab):
    target = lab.target(build("attach_in_rseq.c"))
    tracer = attach(lab, forbid(f"{errno.EIO}:ptrace:{GET_RSEQ_CONFIGURATION}"), target, "time",
                    "work")
    target.work()
    tracer.interrupt()
    target.finish()


@pytest.mark.parametrize("traces, calls", [(1, "all"), (2, "all"), (1, "few")])
def test_timed_waits_keep_their_deadlines(lab, traces, calls):
    """A wait that started again at the attach or the detach would last four seconds or more."""
    target = lab.target(build("deadlines.c"))
    for _ in range(traces):
        tracer = attach(lab, without_optional(errno.EPERM) if calls == "few" else (), target,
                        "time", "wait_once")
        time.sleep(0.1)
        tracer.interrupt()
    took_ms = [int(word) for word in target.finish().stdout.split()[1:]]
    assert len(took_ms) == 5 and all(2980 <= each < 3900 for each in took_ms), took_ms
