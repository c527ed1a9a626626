"""`sonde report`: reading, merging and comparing saved reports."""

import gzip
import json
import os
import random

import pytest

from harness import SONDE, build, function, wait_until
from saved_reports import (KINDS, histogram, of_kind, render, render_json, sample, sample_path,
                           save, time_report, timed)


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_reads_back_as_it_was_saved(lab, kind):
    assert render_json(lab, sample_path(kind)) == sample(kind)


@pytest.mark.parametrize("rewrite", [
    lambda report: json.dumps(report, indent=4, sort_keys=True).encode(),
    lambda report: json.dumps(report, indent=1).replace("\n", "\r\n").encode(),
    lambda report: json.dumps(report).encode("utf-8-sig"),
    lambda report: json.dumps(report, ensure_ascii=False).encode("utf-16"),
    lambda report: ("\ufeff" + json.dumps(report)).encode("utf-16-be"),
    lambda report: json.dumps(report | {"from_the_future": [1]}).encode(),
], ids=["reformatted", "crlf", "byte-order-mark", "utf-16", "utf-16-be", "unknown-field"])
def test_another_spelling_reads_the_same(lab, rewrite):
    (lab.dir / "other").write_bytes(rewrite(sample("time")))
    assert lab.sonde("report", "other").stdout == lab.sonde("report", sample_path("time")).stdout


def test_standard_input(lab):
    text = lab.sonde("report", "-", stdin=json.dumps(time_report(timed("step", [5] * 7)))).stdout
    assert "\nstep " in text


@pytest.mark.parametrize("content, cause", [
    (b"", "empty"),
    (sample_path("time").read_bytes()[:900], "cut short"),
    (sample_path("time").read_text().encode("utf-16")[:901], "cut short"),
    (gzip.compress(sample_path("time").read_bytes()), "gunzip"),
    (b'{"name": "left-pad"}', "not a sonde report"),
    (b"\x7fELF\x02\x01\x01\0", "not a sonde report"),
    (json.dumps(time_report(version=2)).encode(), "newer"),
    (json.dumps(time_report(timed("step", [5], calls=-1))).encode(), "damaged"),
], ids=["empty", "cut", "cut-utf-16", "gzip", "foreign", "binary", "newer", "damaged"])
def test_a_bad_file_is_refused_and_the_output_kept(lab, content, cause):
    (lab.dir / "bad.json").write_bytes(content)
    (lab.dir / "out").write_text("precious")
    process = lab.sonde("report", sample_path("time"), "bad.json", "-o", "out", status=1)
    assert "bad.json" in process.stderr and cause in process.stderr
    assert (lab.dir / "out").read_text() == "precious"


def test_files_that_cannot_be_read(lab):
    (lab.dir / "huge").touch()
    os.truncate(lab.dir / "huge", 2**30 + 1)
    for name, cause in ("absent", "No such file"), (".", "directory"), ("huge", "1 GiB"):
        assert cause in lab.sonde("report", name, status=1).stderr


def test_a_full_disk_is_an_error_and_a_closed_pipe_is_silent(lab):
    path = save(lab, time_report(*(timed(f"step{n}", [n]) for n in range(3000))))
    assert "No space" in lab.sonde("report", path, "-o", "/dev/full", status=1).stderr
    assert lab.run("sh", "-c", '"$0" report "$1" | head -1', SONDE, path).stderr == ""


def test_merging_is_exact(lab):
    chance = random.Random(1)
    runs = [[int(chance.lognormvariate(6 + 2 * run, 2)) for _ in range(500)] for run in range(3)]
    paths = [save(lab, time_report(timed("step", durations), timed(f"only{run}", [9]),
                                   host=f"host{run}"), f"{run}.json")
             for run, durations in enumerate(runs)]
    merged = render_json(lab, *paths)
    step, everything = function(merged, "step"), sorted(sum(runs, []))
    assert step["histogram"] == histogram(everything)
    assert (step["calls"], step["total_ns"]) == (1500, sum(everything))
    assert (step["min_ns"], step["max_ns"]) == (everything[0], everything[-1])
    assert step["p90_ns"] == pytest.approx(everything[1349], rel=0.03)
    assert len(merged["functions"]) == 4
    assert [run["host"] for run in merged["merged_runs"]] == ["host0", "host1", "host2"]


def test_names_with_one_hash_stay_apart(lab):
    one, two = "8yn0iYCKYHlIj4-BwPqk", "GReLUrM4wMqfg9yzV3KQ"  # the same map_hash()
    merged = render_json(lab, save(lab, time_report(timed(one, [5])), "1.json"),
                         save(lab, time_report(timed(two, [5] * 2), timed(one, [5] * 3)), "2.json"))
    assert {entry["name"]: entry["calls"] for entry in merged["functions"]} == {one: 4, two: 2}
    path = save(lab, of_kind("profile", samples=[
        {"stack": [name], "count": count} for name, count in [(one, 1), (two, 2), (one, 3)]]))
    assert [(entry["stack"], entry["count"]) for entry in render_json(lab, path)["samples"]] == [
        ([one], 4), ([two], 2)]
    assert render(lab, "csv", path).read_text().split()[1:] == [f"{one},4,4", f"{two},2,2"]


def test_a_report_may_be_merged_into_itself(lab):
    path = save(lab, time_report(timed("step", [5] * 7)))
    lab.sonde("report", path, path, "--json", "-o", path)
    assert function(json.loads(path.read_text()), "step")["calls"] == 14


def test_a_time_report_may_carry_locks(lab):
    path = save(lab, sample("locks") | sample("time"))
    merged = render_json(lab, sample_path("time"), path)
    assert (merged["kind"], merged["locks"]) == ("time", sample("locks")["locks"])
    for format_name in "text", "openmetrics", "perfetto":
        text = render(lab, format_name, path).read_text()
        assert "db_get" in text and "cache_lock" in text


def test_kinds_do_not_mix(lab):
    for flags in [], ["--diff"]:
        process = lab.sonde("report", *flags, sample_path("time"), sample_path("locks"), status=1)
        assert "locks" in process.stderr and not process.stdout


@pytest.fixture
def pair(lab):
    """`slower` takes half as long again, and only the tail of `spiky` has grown."""
    before = time_report(timed("slower", [10_000] * 100), timed("faster", [9000] * 100),
                         timed("spiky", [500] * 100), timed("gone", [70]))
    after = time_report(timed("slower", [15_000] * 100), timed("faster", [3000] * 100),
                        timed("spiky", [500] * 95 + [5000] * 5), timed("new", [70]))
    return save(lab, before, "before.json"), save(lab, after, "after.json")


def test_diff_puts_what_got_slower_first(lab, pair):
    changes = render_json(lab, "--diff", *pair)["changes"]
    assert [(change["name"], change["verdict"]) for change in changes] == [
        ("slower", "slower"), ("faster", "faster"), ("spiky", "same"), ("new", "new"),
        ("gone", "gone")]
    assert changes[0]["change_percent"] == pytest.approx(50)
    assert "+50%" in render(lab, "text", "--diff", *pair).read_text()


def test_diff_tells_namesakes_apart(lab):
    def run(name, libc_ns):
        return save(lab, time_report(timed("malloc", [libc_ns] * 9, object="libc"),
                                     timed("malloc", [500] * 9, object="libjemalloc")), name)

    rows = lab.sonde("report", "--diff", run("a", 1000), run("b", 2000)).stdout.splitlines()[-2:]
    assert [(row.split()[4], row.split()[-1]) for row in rows] == [
        ("slower", "libc"), ("same", "libjemalloc")]


def test_a_saved_report_shows_as_it_did_live(lab):
    target = lab.target(build("serve.c"))
    lab.sonde("start", "work", "--slower", "0", "--max-overhead", "0", "-p", target.pid)
    target.work()
    target.finish()
    wait_until(lambda: "exited" in lab.sonde("status").stdout, "the trace to end")
    live = lab.sonde("status", "-p", target.pid).stdout
    lab.sonde("stop", "-p", target.pid, "--json", "-o", "saved")
    assert lab.sonde("report", "saved").stdout == live and "Slowest calls of work" in live


@pytest.mark.parametrize("flags, culprit", [(["--fail-over", "40"], "slower"),
                                            (["--fail-over", "60%"], None),
                                            (["--fail-over", "60", "--by", "p99"], "spiky")])
def test_fail_over(lab, pair, flags, culprit):
    process = lab.sonde("report", "--diff", *pair, *flags, status=1 if culprit else 0)
    assert [line.split()[1] for line in process.stderr.splitlines()] == [culprit] * bool(culprit)


def test_fail_over_does_not_pass_with_nothing_to_compare(lab, pair):
    other = save(lab, time_report(timed("unrelated", [5])))
    process = lab.sonde("report", "--diff", pair[0], other, "--fail-over", "5", status=1)
    assert "nothing in common" in process.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_by_says_when_it_has_no_effect(lab, kind):
    process = lab.sonde("report", "--diff", sample_path(kind), sample_path(kind), "--by", "p99")
    assert ("--by has no effect" in process.stderr) == (kind != "time")
