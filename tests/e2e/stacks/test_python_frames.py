"""CPython's frames, wherever sonde shows a stack."""

import re
import shlex
import sysconfig

import pytest

from harness import build, function, source
from pythons import DEBIAN, Python, every_python, line_of, own_frames  # noqa: F401

PROGRAM = source("stacks.py")
SAMPLERS = ["auto", "ptrace"]


def at(name, mark=None):
    return name, line_of(PROGRAM, mark or name)


def names(entry):
    return [name for name, _ in own_frames(entry, PROGRAM.name)]


def getppid_stacks(lab, *command, flags=()):
    """The stacks of a command's calls of getppid, each with its count, and what sonde said."""
    tracer = lab.sonde(*flags, "-qn", "syscall::getppid:entry { @[jstack(400)] = count(); }", "-c",
                       shlex.join(map(str, command)), env={"LC_ALL": "C.UTF-8"})
    blocks = [[line.strip() for line in block.strip().splitlines()]
              for block in tracer.stdout.strip().split("\n\n")]
    return [(block[1:-1], int(block[-1])) for block in blocks], tracer.stderr


def test_coroutines_generators_threads_names_and_depth(lab, python):
    stacks, _ = getppid_stacks(lab, python, PROGRAM, "calls")
    chain = [at(python.name("Cache.get"), "get"), at("rows"),
             at(python.name("query.<locals>.<lambda>"), "query"), at("query"), at("handle")]
    assert [count for stack, count in stacks
            if stack[:5] == [f"stacks.py`{name}:{line}" for name, line in chain]] == [3]
    inner = [[frame.partition("`")[2].partition(":")[0] for frame in stack[:3]]
             for stack, _ in stacks]
    assert ["𠮷数", "считать", "zählen"] in inner
    assert {frames[0] for frames in inner} >= {f"made_{number:02}" for number in range(20)}
    [deep] = [stack for stack, _ in stacks if "descend" in stack[0]]
    assert sum("descend" in frame for frame in deep) == 256 and "[stack cut]" in deep
    assert not any("_PyEval" in frame for stack, _ in stacks for frame in stack)


def test_in_a_pid_namespace(lab, python):
    command = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    if lab.run(*command, "true", status=None).status:
        pytest.skip("needs user namespaces")
    stacks, _ = getppid_stacks(lab, *command, python, PROGRAM, "calls", flags=["--follow"])
    assert any("𠮷数" in stack[0] for stack, _ in stacks if stack)


def test_a_damaged_list_of_frames_is_cut(lab):
    if Python(DEBIAN).minor != 11:
        pytest.skip("the program knows only the frames of 3.11")
    [(stack, count)], _ = getppid_stacks(lab, DEBIAN, PROGRAM, "damage")
    assert count == 3 and stack[0].startswith("stacks.py`damage:") and stack[1] == "[stack cut]"


def test_an_unknown_version_gets_native_frames_and_one_sentence(lab):
    stacks, said = getppid_stacks(lab, build("future_python.c", flags="-rdynamic"))
    assert all("`PyEval_EvalFrameEx" in stack[0] for stack, _ in stacks)
    assert len(re.findall(r"is Python 3\.99, and sonde can read only 3\.9 to", said)) == 1


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_have_both_languages_in_order(lab, python, sampler):
    report = lab.report("profile", "--sampler", sampler, "--hz", "499", "--",
                        python, PROGRAM, "shares", "0.12")
    in_zlib = [sample for sample in report["samples"]
               if "deflate" in sample["stack"] and "<module>" in names(sample)]
    assert in_zlib and any("three_parts" in names(sample) for sample in report["samples"])
    for sample in in_zlib:
        shown = [frame["name"] for frame in sample["frames"]]
        assert own_frames(sample, PROGRAM.name)[:2] == [at("squeeze"), at("compute")]
        assert shown[shown.index("squeeze"):][:5] == [
            "squeeze", "compute", "one_part", "shares", "<module>"]
        assert shown.index("deflate") < shown.index("squeeze")
        assert "_PyEval_EvalFrameDefault" in sample["stack"]


def test_native_shows_the_interpreters_frames_too(lab):
    report = lab.report("profile", "--native", "--hz", "499", "--",
                        DEBIAN, PROGRAM, "shares", "0.05")
    shown = [[frame["name"] for frame in sample.get("frames", [])] for sample in report["samples"]]
    assert any(("<module>", "_PyEval_EvalFrameDefault") in zip(each, each[1:]) for each in shown)


@pytest.mark.soak
@pytest.mark.alone
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_shares_of_cpu_time(lab, python, sampler):
    report = lab.report("profile", "--sampler", sampler, "--hz", "299", "--",
                        python, PROGRAM, "shares", "1")
    total = sum(sample["count"] for sample in report["samples"])
    own, three, one = (sum(sample["count"] for sample in report["samples"] if name in names(sample))
                       for name in ("<module>", "three_parts", "one_part"))
    assert own >= 0.95 * total and three / (three + one) == pytest.approx(0.75, abs=0.08)


@pytest.mark.soak
def test_the_trampolines_for_perf_are_stepped_over(lab, python):
    if python.minor < 12:
        pytest.skip("-X perf came with 3.12")
    script = ("import os; os.unlink(f'/tmp/perf-{os.getpid()}.map')\n"
              "def inner(): os.getppid()\ndef outer(): inner()\nouter()")
    [(stack, _)], _ = getppid_stacks(lab, python, "-X", "perf", "-c", script)
    assert stack[:3] == ["<string>`inner:2", "<string>`outer:3", "<string>`<module>:4"]
    assert "__libc_start" in stack[3]


def test_a_library_that_is_loaded_later(lab):
    code = ("import time\ndef render():\n while time.process_time() < 0.6: pass\n"
            "def on_request(): render()\non_request()")
    report = lab.report("profile", "--hz", "499", "--", build("embeds_python.c"),
                        sysconfig.get_config_var("INSTSONAME"), code)
    assert any([frame["name"] for frame in sample.get("frames", [])][-8:-3]
               == ["render", "on_request", "<module>", "call_plugin", "main"]
               for sample in report["samples"])


def test_waiting_threads_by_the_wall_clock(lab, python):
    target = lab.target(python, PROGRAM, "wait")
    report = lab.trace_work(target, "profile", "--wall")
    target.finish()
    waits = {own_frames(sample, PROGRAM.name)[0] for sample in report["samples"]
             if sample.get("waiting") and names(sample)}
    assert waits >= {at("wait_left", "left"), at("wait_right", "right")}


@pytest.mark.parametrize("native", [[], ["--native"]])
def test_slow_calls(lab, native):
    report = lab.report("time", *native, "--slower", "0", "libz:deflate", "--",
                        DEBIAN, PROGRAM, "shares", "0.01")
    call = function(report, "deflate")["slowest"][0]
    shown = [frame["name"] for frame in call["frames"]]
    assert shown[0] == "deflate" and names(call)[:3] == ["squeeze", "compute", "one_part"]
    assert ("_PyEval_EvalFrameDefault" in shown[shown.index("<module>"):]) == bool(native)


def test_calls_in_flight(lab):
    target = lab.target(DEBIAN, PROGRAM, "wait")
    tracer = lab.attach(target, "time", "PyThread_acquire_lock_timed")
    target.work()
    calls = function(tracer.report(), "PyThread_acquire_lock_timed")["in_flight"]
    target.finish()
    assert {name for call in calls for name in names(call)[:1]} >= {"wait_left", "wait_right"}


def test_locks_tell_apart_stacks_with_the_same_return_addresses(lab):
    report = lab.report("locks", "--", DEBIAN, PROGRAM, "contend")
    [lock] = [lock for lock in report["locks"] if lock["kind"] == "semaphore"
              and any("wait_left" in names(waiter) for waiter in lock["waiters"])]
    assert sorted((own_frames(waiter, PROGRAM.name)[0], waiter["count"])
                  for waiter in lock["waiters"]) == [(at("wait_left", "left"), 2),
                                                     (at("wait_right", "right"), 4)]
    assert {names(holder)[0] for holder in lock["holders"] if holder["count"]} == {"hold"}


def test_the_gil_has_its_waiters_and_holders(lab, python):
    if not python.has_gil:
        pytest.skip("it has no GIL")
    report = lab.report("locks", "--", python, PROGRAM, "chat")
    [gil] = [lock for lock in report["locks"] if lock["kind"] == "gil"]
    assert any(names(waiter)[:1] == ["chat"] for waiter in gil["waiters"])
    assert any(names(holder) == ["hog"] and holder["wait_ns"] for holder in gil["holders"])
