"""--focus, --ignore, --thread and --tree, on saved profiles and on live ones."""

import csv
import json
import re

import pytest

from harness import SONDE, build
from saved_reports import of_kind, render, render_json, sample_path, save

GET = "shop::(anonymous namespace)::Cache<int>::get(int) const"


def row(count, *frames, **fields):
    """Frames are given from the top, as "name" or ("name", "file", line)."""
    frames = [dict(zip(("name", "file", "line"), [frame] if isinstance(frame, str) else frame))
              for frame in reversed(frames)]
    return {"stack": [frame["name"] for frame in frames], "frames": frames, "count": count} | fields


def profile():
    """Each count is a power of two, so a sum tells which rows it is of."""
    return of_kind("profile", hz=100, wall=True, command="./shop", samples=[
        row(1, "main", ("parse", "/src/in/parse.c", 10), "scan", tid=7),
        row(2, "main", ("parse", "/src/in/parse.c", 20), "parse", tid=7),
        row(4, "main", "reparse", GET, tid=7),
        row(8 + 16, "worker", "main.(*Store).Put",
            threads=[{"tid": 8, "count": 8}, {"tid": 9, "count": 16}]),
        row(32, "worker", "lock", waiting=True, syscall="futex", tid=8),
        row(64, "worker", "read", "vfs_read_[k]", tid=9),
        row(128, "worker", ("Cart.add", "/srv/app.py", 3), "Lexer::scan()", "k", tid=9),
        row(256, "[kernel]")],
        threads=[{"tid": 7, "name": "shop"}, {"tid": 8, "name": "pool-1"},
                 {"tid": 9, "name": "pool-2"}])


WHOLE = 511


@pytest.fixture
def saved(lab):
    return save(lab, profile())


def total(report):
    return sum(sample["count"] for sample in report["samples"])


def left_out(report):
    return next(part["amount"] for part in report["left_out"] if part["name"] == "samples")


@pytest.mark.parametrize("options, kept", [
    ("--focus parse", 3), ("--focus *parse", 7), ("--focus parse --focus lock", 35),
    ("--focus parse --ignore scan", 2), ("--ignore worker --ignore [kernel]", 7),
    ("--focus scan", 1), ("--focus Lexer::scan", 128), ("--focus Cache::get", 4),
    ("--focus *::get", 4), ("--focus Store.Put", 24), ("--focus main.(*Store).Put", 24),
    ("--focus futex", 32), ("--focus [futex]", 32), ("--focus [kernel]", 256),
    ("--focus vfs_read", 64), ("--focus kernel:vfs_*", 64), ("--focus *_[k]", None),
    ("--focus app.py:Cart.add", 128), ("--focus *.py:*", 128), ("--focus in/parse.c:*", 3),
    ("--focus parse.c:20", 2), ("--focus parse.c:5-15", 1), ("--focus arse.c:20", None),
    ("--thread shop", 7), ("--thread pool-*", 248), ("--thread 8", 40),
    ("--thread 7 --thread pool-1", 47), ("--thread pool-2 --focus Put", 16)])
def test_what_each_glob_keeps(lab, saved, options, kept):
    process = lab.sonde("report", saved, "--json", *options.split())
    report = json.loads(process.stdout)
    assert (total(report), total(report) + left_out(report)) == (kept or 0, WHOLE)
    assert ("matches" in process.stderr) == (kept is None)


def test_every_format_is_narrowed_and_keeps_the_whole(lab, saved):
    def shown(format_name):
        return render(lab, format_name, saved, "--focus", "lock").read_text()

    assert "6.3% of the samples: 32 of 511" in shown("text")
    assert re.search(r"6\.3% +6\.3% +32 +lock\n", shown("text"))
    assert shown("folded") == "worker;lock;[futex] 32\n"
    assert shown("csv").split()[1:] == ["lock,32,32", "worker,0,32"]
    assert re.search(r'sonde_left_out{.*value="samples".*} 479\n', shown("openmetrics"))
    assert all("parse" not in shown(name) for name in ("text", "json", "openmetrics"))
    assert "reparse" not in shown("html")


def test_a_narrowed_file_stays_narrowed(lab, saved):
    first = render(lab, "json", saved, "--focus", "worker").rename(lab.dir / "first.json")
    again = render_json(lab, first, first, "--ignore", "lock")
    assert (total(again), left_out(again)) == (2 * 216, 2 * (WHOLE - 216))
    assert again["narrowed_by"] == ["--focus worker", "--ignore lock"]
    for flags in [], ["--diff"]:
        assert "--focus worker" in lab.sonde("report", *flags, first, saved, status=1).stderr
        lab.sonde("report", *flags, first, saved, "--focus", "worker")


def test_each_files_own_thread_names_count(lab, saved):
    other = save(lab, profile() | {"threads": [{"tid": 9, "name": "shop"}]}, "other.json")
    process = lab.sonde("report", saved, other, "--json", "--thread", "shop")
    assert total(json.loads(process.stdout)) == 7 + 208


@pytest.mark.parametrize("option, glob, offer", [
    ("--focus", "prase", "did you mean 'parse'"), ("--ignore", "Cache::gte", "::get"),
    ("--focus", "wrok*", "'worker'"), ("--focus", "STORE", "Store"),
    ("--focus", "libc:read", "source file"), ("--thread", "pool", "'pool-2', 'pool-1' and 'shop'")])
def test_a_glob_that_matches_nothing_offers_names(lab, saved, option, glob, offer):
    for said in (lab.sonde("report", saved, option, glob).stdout,
                 lab.sonde("report", saved, option, glob, "--format", "folded").stderr,
                 lab.sonde("report", "--diff", saved, saved, option, glob).stderr):
        assert any(f"matches '{glob}'" in line and offer in line for line in said.splitlines())


def test_samples_of_no_known_thread_are_mentioned(lab, saved):
    assert "50% of the report is of no known" in lab.sonde("report", saved, "--thread", "*").stdout
    old = save(lab, of_kind("profile", samples=[row(5, "main")]), "old.json")
    assert "trace again" in lab.sonde("report", old, "--thread", "main").stdout


def test_other_kinds_refuse_to_be_narrowed(lab):
    for flags in [], ["--diff", sample_path("time")]:
        process = lab.sonde("report", *flags, sample_path("time"), "--focus", "x", status=2)
        assert "leave them out" in process.stderr


def test_the_tree_in_each_format(lab, saved):
    expected = [("main", 1, 0, 7), ("reparse", 2, 0, 4), (GET, 3, 4, 4), ("parse", 2, 0, 3),
                ("parse", 3, 2, 2), ("scan", 3, 1, 1)]
    options = saved, "--tree", "--focus", "main"
    assert [tuple(node.values()) for node in render_json(lab, *options)["tree"]] == expected
    rows = list(csv.reader(render(lab, "csv", *options).open()))[1:]
    assert [(name, *map(int, numbers)) for name, *numbers in rows] == expected
    text = render(lab, "text", *options).read_text()
    lines = re.findall(r"(?m)^ *(\S+)% +\S+% +(\d+)( +)(.*)", text.split("CALL TREE")[1])
    assert [(name, len(indent) // 2, int(count)) for _, count, indent, name in lines] == [
        (name, depth, count) for name, depth, _, count in expected]
    assert lines[0][0] == "1.4" and "call paths" not in text


def test_a_deep_tree_fits_a_terminal(lab):
    deep = row(1000, *(f"level_{n}_{'x' * 70}" for n in range(1, 61)))
    path = save(lab, of_kind("profile", samples=[deep, row(1, "rare")]))
    lab.run("script", "-qec", f"stty cols 80; '{SONDE}' report --tree {path}", "screen")
    tree = (lab.dir / "screen").read_text().split("CALL TREE")[1].splitlines()[1:62]
    assert all(len(line) <= 80 for line in tree)
    assert "[60] level_60" in tree[59] and "1 more row" in tree[60]


@pytest.mark.alone
@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
def test_threads_that_have_ended_are_told_apart(lab, sampler):
    process, report = lab.traced("profile", "--sampler", sampler, "--hz", "499", "--",
                                 build("named_threads.c"), "150", "150")
    ids = {name: tid for name, tid, _ in map(str.split, process.stdout.splitlines())}

    def encoding(glob):
        narrowed = lab.sonde("report", process.report_path, "--json", "--thread", glob).stdout
        return sum(sample["count"] for sample in json.loads(narrowed)["samples"]
                   if "encode" in sample["stack"])

    in_all = sum(sample["count"] for sample in report["samples"] if "encode" in sample["stack"])
    assert encoding("writer-1") + encoding(ids["writer-2"]) == encoding("writer*") == in_all
    assert 0 < encoding("writer-1") < in_all and encoding("reader") == 0


@pytest.mark.alone
def test_a_live_profile_is_narrowed_in_each_interval(lab):
    process = lab.sonde("profile", "--hz", "499", "-i", "100ms", "--tree", "--thread", "writer*",
                        "--ignore", "decdoe", "--", build("named_threads.c"), "150", "150")
    assert process.stdout.count("Narrowed by") == process.stdout.count("--- from") + 1
    report, _, warnings = process.stdout.partition("warning: --ignore")
    assert "CALL TREE" in report and "  encode\n" in report and "  decode\n" not in report
    assert "did you mean 'decode'" in warnings
