"""A bad address stays a clean fault once the target remembers the pages that it can read."""

import os
import signal

import pytest

from harness import Code, build, counts, tracer_of, wait_until

SCRIPT = """
    pid$target::warm_up:entry { copyinstr(arg0); }
    pid$target::look:entry { @looks = count(); @good = sum(copyinstr(arg0) == "good"); }
    ERROR { @faults = sum(arg4 == DTRACEFLT_BADADDR); }
    END { printa("%@d %@d %@d", @looks, @good, @faults); }"""
SIGNALS = pytest.mark.parametrize("signals", ["handling", "blocking"])


def start(lab, *arguments, more=""):
    target = lab.target(build("d_vanishing.c"), *arguments)
    code = Code(target.pid)
    return target, code, lab.tracer("-qxfollow", "-xbufsize=64k", "-p", target.pid, "-n",
                                    SCRIPT + more)


def run(lab, *arguments, more=""):
    """What the program counted, and what the script did."""
    target, code, tracer = start(lab, *arguments, more=more)
    target.work()
    counted = [int(word) for word in tracer.interrupt().stdout.split()]
    assert not code.changed()
    return [int(word) for word in target.finish().stdout.split()[1:3]], counted


@SIGNALS
@pytest.mark.parametrize("mode", ["in-turn", "unseen", "forking"])
def test_memory_that_has_gone(lab, mode, signals):
    (good, bad), counted = run(lab, mode, signals)
    assert counted == [good + bad, good, bad]


@pytest.mark.parametrize("mode", ["in-turn", "unseen"])
def test_a_process_with_code_that_has_no_hooks(lab, mode):
    (good, bad), counted = run(lab, mode, "blocking", "generating")
    assert counted == [good + bad, good, bad]


def test_bad_arguments_of_slow_calls_in_such_a_process(lab):
    target = lab.target(build("d_vanishing.c", flags="-g"), "unseen", "blocking", "generating")
    report = lab.trace_work(target, "time", "--slower", "1s", "warm_up", "look")
    good, bad = map(int, target.finish().stdout.split()[1:3])
    assert counts(report, "look")[0] == good + bad


def test_a_page_that_an_older_userfaultfd_moves_away(lab):
    (good, bad), counted = run(lab, "userfaultfd", "blocking")
    assert counted[:2] == [good + bad, good] and sum(counted[2:]) == bad


def test_a_read_that_stalls_while_its_page_is_unmapped(lab):
    (good, bad), counted = run(lab, "stalling", "blocking")
    assert counted[:2] == [good + bad, good] and sum(counted[2:]) == bad


def test_a_file_that_another_process_keeps_truncating(lab):
    (looks, _), counted = run(lab, "truncating", "blocking")
    assert counted[:2] == [looks, 0]


def test_other_probes_on_the_same_calls_still_fire(lab):
    """Each round calls mprotect() and mremap() once."""
    probes = [f"{place}{name}:{moment}" for place in ("syscall::", "pid$target:libc:")
              for name in ("mprotect", "mremap") for moment in ("entry", "return")]
    (good, bad), counted = run(lab, "in-turn", "blocking",
                               more=",".join(probes) + "{ @calls = count(); }")
    assert counted == [good + bad, good, bad, 40 * len(probes)]


@SIGNALS
def test_memory_that_another_thread_is_taking_away(lab, signals):
    (looks, _), counted = run(lab, "racing", signals)
    assert counted[:2] == [looks, 0] and counted[2] <= looks


@pytest.mark.parametrize("victims", ["daemon", "both"])
def test_the_target_outlives_a_kill(lab, victims):
    target, code, tracer = start(lab, "forever", "blocking")
    target.work()
    tracer.expect("invalid address", "stderr")
    daemon = tracer_of(target.pid)
    if victims == "both":
        tracer.signal(signal.SIGSTOP)
    os.kill(daemon, signal.SIGKILL)
    if victims == "both":
        tracer.signal(signal.SIGKILL)
    else:
        wait_until(lambda: not code.changed(), "the code to be restored")
    tracer.finish(None)
    (lab.dir / "enough").touch()
    target.finish()
