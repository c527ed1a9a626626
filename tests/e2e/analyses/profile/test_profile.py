"""sonde profile, with both samplers, on a program that is built without frame pointers."""

import re
from pathlib import Path

import pytest

from harness import IS_ROOT, build

PARANOIA = Path("/proc/sys/kernel/perf_event_paranoid")

pytestmark = pytest.mark.alone


def program():
    return build("profiled.c", flags="-fomit-frame-pointer")


def samples_in(report, name, **fields):
    return sum(sample["count"] for sample in report["samples"]
               if name in sample["stack"] and fields.items() <= sample.items())


@pytest.fixture(params=["auto", "ptrace"])
def profile(request):
    return "profile", "--sampler", request.param


def test_shares_of_cpu_time(lab, profile):
    report = lab.report(*profile, "--hz", "499", "--", program(), "shares", "300")
    assert (report["kind"], report["hz"]) == ("profile", 499)
    assert samples_in(report, "three_parts") == pytest.approx(450, rel=0.25)
    assert samples_in(report, "one_part") == pytest.approx(150, rel=0.35)
    heaviest = report["samples"][0]["stack"]
    assert heaviest[:3] == ["count_down", "three_parts", "main"]
    assert heaviest[-1] == "_start"


def test_code_with_no_symbols_or_unwind_tables_is_named_by_address(lab):
    flags = "-static -fno-asynchronous-unwind-tables"
    whole = build("profiled.c", cc="musl-gcc", flags=flags)
    lab.run("strip", "-o", "bare", whole)
    start, size = (int(number, 16) for number in re.search(
        r"(\w+) (\w+) t count_down", lab.run("nm", "-S", whole).stdout).groups())
    report = lab.report("profile", "--hz", "499", "--", "./bare", "shares", "50")
    assert int(report["samples"][0]["stack"][0].removeprefix("bare+"), 16) - start in range(size)


@pytest.mark.parametrize("user", [False, True])
def test_attaches_and_sees_new_threads(lab, profile, user):
    target = lab.target(program(), "shares", "120", "attach", user=user)
    report = lab.trace_work(target, *profile, "--hz", "499", user=user)
    target.finish()
    assert samples_in(report, "three_parts") > samples_in(report, "one_part") > 10


def test_reading_symbols_hides_no_thread(lab, profile):
    target = lab.target(build("profiled.c", flags="-DMANY_SYMBOLS"), "shares", "60", "attach")
    report = lab.trace_work(target, *profile, "--hz", "999")
    target.finish()
    assert samples_in(report, "three_parts") > samples_in(report, "one_part") > 10


def test_brief_threads_are_sampled(lab, profile):
    """600 threads of a millisecond each: half a period."""
    report = lab.report(*profile, "--hz", "499", "--", program(), "brief", "600")
    assert samples_in(report, "one_part") >= 160
    assert sum(sample["count"] for sample in report["samples"]) >= 290


def test_wall_clock_names_the_system_calls(lab, profile):
    report = lab.report(*profile, "--wall", "--", program(), "waits", "0")
    assert samples_in(report, "poller", syscall="epoll_wait") >= 15
    assert samples_in(report, "reader", syscall="read") >= 15


def test_wall_clock_counts_running_threads_too(lab, profile):
    report = lab.report(*profile, "--wall", "--", program(), "shares", "200")
    assert samples_in(report, "three_parts") >= 20


def test_waiting_is_not_cpu_time(lab, profile):
    report = lab.report(*profile, "--", program(), "waits", "0")
    assert samples_in(report, "poller") + samples_in(report, "reader") <= 15  # Of 80.


def test_names_generated_code(lab, profile):
    process, report = lab.traced(*profile, "--hz", "499", "--", program(), "jit", "100")
    Path(process.stdout.strip()).unlink()
    assert report["samples"][0]["stack"][:3] == ["Jit::hot loop", "run_generated", "main"]


def test_children_are_sampled_only_when_followed(lab, profile):
    command = "--hz", "499", "--", program(), "shares", "80", "fork"
    assert samples_in(lab.report(*profile, *command), "three_parts") == 0
    assert samples_in(lab.report(*profile, "-f", *command), "three_parts") > 20


def test_text_and_folded(lab):
    command = "--hz", "499", "--", program(), "shares", "40"
    text = lab.sonde("profile", *command).stdout
    assert re.search(r"SELF +TOTAL +SAMPLES +FUNCTION\n.* count_down\n", text)
    assert "count_down < three_parts < main" in text
    folded = lab.sonde("profile", "--format", "folded", *command).stdout
    assert re.search(r"^_start;.*;main;three_parts;count_down \d+$", folded, re.MULTILINE)


@pytest.mark.skipif(not IS_ROOT or not PARANOIA.exists(), reason="needs root and perf events")
def test_kernel_frames(lab):
    report = lab.report("profile", "--hz", "999", "--", "dd", "if=/dev/urandom", "of=/dev/null",
                        "bs=1M", "count=60")
    if report["sampler"] != "perf_event" or report.get("notes"):
        pytest.skip("perf events may not see the kernel here")
    stack = report["samples"][0]["stack"]
    assert stack[0].endswith("_[k]")
    assert any(name.endswith("read") for name in stack if not name.endswith("_[k]"))


def test_memcached_under_load(lab, memcached):
    tracer = lab.attach(memcached, "profile", "--wall", "--hz", "499")
    memcached.load(3000)
    report = tracer.report()
    memcached.load(10)
    assert samples_in(report, "event_base_loop", syscall="epoll_wait") > 0


@pytest.mark.parametrize("words, message", [
    (["--hz", "0"], "from 1 to 10000"),
    (["--hz", "10001"], "from 1 to 10000"),
    (["--sampler", "bpf"], "choose auto, perf or ptrace"),
])
def test_usage_errors(lab, words, message):
    assert message in lab.sonde("profile", *words, "--", "true", status=2).stderr
