"""`sonde heap`: sampling, running programs, children, what it cannot see, and its safety."""

import json
import math
import os
import re
import signal

import pytest

from harness import SONDE, Code, build, tracer_of, wait_until
from heaps import (EXACT, MB, check_consistent, check_exact, expected, figures, names, shapes,
                   sites_of)
from killing import kill, remains, rounds


def within_chance(truth, sample_bytes):
    """Six standard deviations of an estimate of so many bytes."""
    return pytest.approx(truth, abs=6 * math.sqrt(truth * sample_bytes))


@pytest.mark.parametrize("count, size, sample", [(50_000, 4096, 512 << 10), (400_000, 24, 4096),
                                                 (2000, 400_000, 512 << 10)])
def test_a_leak_is_sized_and_a_busy_site_is_not_blamed(lab, count, size, sample):
    options = ["--sample", sample] if sample != 512 << 10 else []
    process, report = lab.traced("heap", *options, "--", shapes(), "leak", count, size)
    check_consistent(report)
    truth = expected(process)
    assert report["sample_bytes"] == sample and report["sites"][0]["name"] == "leak"
    _, _, live, live_bytes = figures(report, "leak")
    assert live_bytes == within_chance(truth["leak"][3], sample)
    assert live * size == pytest.approx(live_bytes, rel=0.001)
    assert figures(report, "busy")[1:] == (within_chance(truth["busy"][1], sample), 0, 0)
    assert report["warnings"] == []


def test_the_text_opens_with_the_answer(lab):
    text = lab.sonde("heap", *EXACT, "--", shapes(), "peak").stdout
    assert re.search(r"^Live memory grew by 3.00MiB in 2 blocks, .*/s\.\n.*resident set.*\n\n"
                     r"2.00MiB in 1 block, .*/s; .* old\n    leak  heap_shapes.c:\d+\n", text, re.M)
    assert re.search(r"^30.0MiB +1 +30.0MiB +30.0MiB +0B  spike\n3.00MiB +2 +1.50MiB +1.00MiB "
                     r"+3.00MiB  leak\n\nThe peak was 31.0MiB", text, re.M), text


def test_blocks_from_before_the_attach_are_not_counted(lab, engine):
    target = lab.target(shapes(), "attached")
    code = Code(target.pid)
    report = lab.trace_work(target, "heap", *EXACT, "--engine", engine)
    check_consistent(report)
    assert figures(report, "leak") == (100, 100_000, 100, 100_000)
    assert figures(report, "busy") == (100, 100_000, 0, 0)
    assert (report["live_bytes"], report["peak_bytes"]) == (100_000, 101_000)
    assert not code.changed() and not remains(target.pid)
    target.work()
    target.finish()


def test_growth_over_time_and_ages(lab):
    target = lab.target(shapes(), "attached")
    tracer = lab.attach(target, "heap", *EXACT, "-i", "50ms")

    def has_point(live_bytes):
        try:
            points = json.loads(tracer.report_path.read_text())["growth"]
        except (OSError, ValueError):
            return False
        return sum(point["live_bytes"] == live_bytes for point in points) > 3

    for live_bytes in 100_000, 200_000:
        target.work()
        wait_until(lambda: has_point(live_bytes), "points at that level")
    report = tracer.report()
    times = [point["at_ns"] for point in report["growth"]]
    assert times == sorted(times) and report["growth"][-1]["live_bytes"] == 200_000
    ages = report["sites"][0]["live_bytes_by_age"]
    assert 50e6 < ages[0]["lo_ns"] <= ages[-1]["lo_ns"] < 1.2 * report["duration_ns"]


def test_an_interval_shows_its_own_growth(lab):
    target = lab.target(shapes(), "attached")
    tracer = lab.tracer("heap", *EXACT, "-i", "50ms", "-p", target.pid)
    for turn in 1, 2:
        target.work()
        wait_until(lambda: 95 * turn <= sum(map(int, re.findall(
            r"^\S+ in (\d+) blocks?, .*\n    leak ", tracer.stdout, re.M))), "the leak to show")
    tracer.expect("did not grow")
    assert "in 200 blocks" in tracer.interrupt().stdout.rpartition("traced for")[2]


def test_merged_intervals_set_what_was_freed_against_what_grew(lab):
    target = lab.target(shapes(), "tide")

    def files():
        return sorted((lab.dir / "night").glob("heap-*.json"))

    lab.sonde("start", "heap", *EXACT, "-i", "50ms", "-o", "night/", "-p", target.pid)
    for _ in range(5):
        target.work()
        written = len(files())
        wait_until(lambda: len(files()) > written + 1, "an interval that has it")
    whole = lab.report("stop", "-p", target.pid)
    for narrowing in [], ["--focus", "tide"]:
        merged = lab.report("report", *files(), *narrowing)
        assert figures(merged, "tide") == (6, 3 * (MB + 4096), 2, MB + 4096)
        for key in "live_bytes", "live_mapped_bytes", "resident_growth_bytes":
            assert merged[key] == whole[key], key
    times = [point["at_ns"] for point in merged["growth"]]
    assert times == sorted(times)
    fell = next(path for path in files() if "shrunk_bytes" in json.loads(path.read_text()))
    assert "Live memory shrank by 1.00MiB." in lab.sonde("report", fell).stdout
    turn = [path for path in files() if path <= fell]
    assert "did not grow" in lab.sonde("report", *turn).stdout


def test_a_stack_that_is_cut_says_so(lab):
    report = lab.report("heap", *EXACT, "--", shapes(), "cut")
    (deep,), (whole,) = sites_of(report, "descend"), sites_of(report, "busy")
    assert names(deep) == ["leak"] + 47 * ["descend"] + ["[stack cut]"]
    assert "[stack cut]" not in names(whole)
    assert figures(report, "stretched")[0] == 10
    for site in sites_of(report, "stretched"):
        assert ("main" in names(site)) != ("[stack cut]" in names(site))


def test_threads_free_each_others_blocks(lab):
    report = check_exact(lab, shapes(), "threads")
    (site,) = sites_of(report, "leak")
    assert [thread["live_bytes"] for thread in site["threads"]] == [7000] * 4


@rounds(3, 100)
def test_an_attach_among_busy_threads_finds_no_false_leak(lab, rounds):
    target = lab.target(shapes(), "endless")
    for _ in range(rounds):
        report = lab.trace_work(target, "heap", *EXACT)
        allocations, _, live, _ = figures(report, "trade")
        # The shelf has 64 places, and each of the two other threads may hold a block or two.
        assert allocations >= 20_000 and live <= 68 and report["lost"] == 0
        assert report["live_mapped_bytes"] <= 2 * 4096
    target.finish()


def test_children_are_followed_and_exec_frees_all(lab):
    report = check_exact(lab, shapes(), "family", options=["-f"])
    # The children ran one after another, so their leaks were never there together.
    assert report["ended_bytes"] == 6 * MB and 7 * MB <= report["peak_bytes"] < 8 * MB


def test_children_are_left_alone_by_default(lab):
    report = lab.report("heap", *EXACT, "--", shapes(), "family")
    assert figures(report, "inherited")[3] == 5 * MB and not sites_of(report, "leak")


def test_an_unknown_allocator_is_not_taken_for_no_leak(lab):
    text = lab.sonde("heap", "--", shapes(), "pool").stdout
    assert re.search(r"But the resident set grew by [34]\d\.\dMiB", text), text
    assert re.search("warning: .* a leak cannot be ruled out.* --alloc", text)


def test_a_garbage_collected_heap_is_not_taken_for_no_leak(lab):
    keep = "const kept = []; for (let i = 0; i < 1e6; i++) kept.push({i}); process.exit(0)"
    warnings = lab.report("heap", "--", "node", "-e", keep)["warnings"]
    assert any("JavaScript's garbage-collected heap" in warning for warning in warnings)


def test_a_program_with_no_symbols_says_so(lab):
    report = lab.report("heap", "--", shapes("-static -s"), "peak")
    assert any("no allocator that sonde knows" in warning for warning in report["warnings"])


def test_redis_grows_by_what_it_stores(lab, redis):
    tracer = lab.attach(redis, "heap", "--sample", "16K")
    redis.benchmark("-t", "set", "-n", 20_000, "-r", 10**9, "-d", 1000, "-P", 50, "-c", 2).finish()
    redis.benchmark("-t", "get", "-n", 20_000, "-P", 50, "-c", 2).finish()
    report = tracer.report()
    top = report["sites"][0]
    assert "processMultibulkBuffer" in names(top) and "alloc" not in top["name"]
    assert top["live_bytes"] == within_chance(20_000 * 1006, 16 << 10)
    assert report["lost"] == 0 and not any("traps" in note for note in report.get("notes", []))
    assert redis.cli("ping") == "PONG\n"


def test_a_full_table_is_counted(lab):
    """A limit on the size of files makes the arena small, and with it the table."""
    lab.run("prlimit", f"--fsize={128 * MB}", SONDE, "heap", *EXACT, "--json", "-o", "full.json",
            "--", shapes(), "hoard", 720_000)
    report = json.loads((lab.dir / "full.json").read_text())
    allocations, _, live, _ = figures(report, "leak")
    assert allocations == 720_000 and 100_000 < live < allocations
    assert report["lost"] == allocations - live and "--sample" in report["losses"][0]["reason"]


@pytest.mark.parametrize("flags", [[], ["-f"]], ids=["alone", "following"])
def test_the_figures_outlast_a_killed_daemon(lab, flags):
    target = lab.target(shapes(), "attached")
    tracer = lab.attach(target, "heap", *EXACT, *flags)
    target.work()
    target.work()
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    assert "the daemon was killed" in tracer.finish(1).stderr
    report = json.loads(tracer.report_path.read_text())
    check_consistent(report)
    assert (report["allocations"], report["live_bytes"]) == (400, 200_000)
    # With several processes, a stack must have been saved to be named.
    assert report["sites"][0]["name"] in (["leak", "[unknown]"] if flags else ["leak"])
    target.work()


@rounds(3, 150)
def test_busy_threads_survive_a_kill(lab, rounds):
    for number in range(rounds):
        target = lab.target(shapes(), "endless")
        tracer = lab.attach(target, "heap", "--sample", number % 2 * 4096)
        target.work()
        kill(("daemon", "command", "both")[number % 3], tracer, tracer_of(target.pid))
        target.work()
        target.finish()


@rounds(2, 100)
def test_the_daemon_survives_scribbles(lab, rounds):
    for seed in range(rounds):
        target = lab.target(build("scribble.c"), seed, "heap")
        code = Code(target.pid)
        report = lab.trace_work(target, "heap", "--sample", seed // 2 % 2 * 64, "-i", "100ms")
        assert report["kind"] == "heap" and not code.changed(), seed
        target.finish()
