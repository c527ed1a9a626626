"""Each script in examples/ gives the right answer."""

import re

import pytest

from harness import ROOT, digest
from scripts import histograms, subject, trace_command

EXAMPLES = ROOT / "examples"


def example(lab, name, command, *arguments):
    process = trace_command(lab, command, "-s", EXAMPLES / f"{name}.d", *arguments)
    assert "error" not in process.stderr and "drop" not in process.stderr
    return process


def test_syscall_counts(lab):
    lines = example(lab, "syscall-counts", [subject(), "files"]).lines
    assert {"write 3", "writev 1", "creat 1", "exit_group 1"} <= set(lines)


def test_write_sizes(lab):
    process = example(lab, "write-sizes", [subject(), "files"])
    assert histograms(process.text) == {"": {2: 1, 64: 1, 2048: 1}}
    assert process.lines[-1] == "bytes: min 2, max 3000, avg 1034"


def test_syscall_latency(lab):
    tables = histograms(example(lab, "syscall-latency", [subject(), "files"]).text)
    assert sum(tables["write"].values()) == 3
    assert [bucket >= 1 << 24 for bucket in tables["clock_nanosleep"]] == [True]


def test_function_latency(lab):
    tables = histograms(example(lab, "function-latency", [digest(), 100, 1000], "MD5_Update").text)
    assert {name: sum(table.values()) for name, table in tables.items()} == {"MD5_Update": 1000}


def test_call_flow(lab):
    lines = example(lab, "call-flow", [subject(), "calls"], "branch", "a.out").text.splitlines()
    assert lines[0].split() == ["CPU", "FUNCTION"]
    assert [line[4:].rstrip() for line in lines[1:-1]] == [
        " -> branch", *["   -> leaf", "   <- leaf"] * 2, " <- branch"]


def test_files_opened(lab):
    rows = [line.split()[1:] for line in example(lab, "files-opened", [subject(), "files"]).lines]
    assert rows[-3:] == [["d_subject", "3", "0", "data"], ["d_subject", "4", "0", "small"],
                         ["d_subject", "-1", "2", "missing"]]


def test_busiest_files(lab):
    for size in range(1, 13):
        (lab.dir / f"f{size}").write_bytes(bytes(size * 10000))
    lines = example(lab, "busiest-files", ["md5sum", *(f"f{n}" for n in range(1, 13))]).lines
    assert lines[2:] == [f"{size * 10000} {lab.dir}/f{size}" for size in range(12, 2, -1)]


def test_failing_calls(lab):
    lines = example(lab, "failing-calls", [subject(), "files"]).lines
    assert all(" failed with errno " in line for line in lines)
    assert re.fullmatch(r"openat\(.*\) failed with errno 2", lines[-2])
    assert re.fullmatch(r"close\(0x3e7, .*\) failed with errno 9", lines[-1])


def test_hot_stacks(lab):
    hottest = example(lab, "hot-stacks", [subject(), "spin"]).text.strip().split("\n\n")[-1]
    assert re.findall(r"d_subject`(\w+)", hottest)[:3] == ["burn", "spin", "main"]


def test_fake_uname(lab):
    assert example(lab, "fake-uname", ["uname", "-sr"], "-w").stdout == "SunOS 5.10\n"


@pytest.fixture
def java(lab):
    lab.run("javac", "-d", lab.dir, EXAMPLES / "Digests.java")
    return ["java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", lab.dir]


def test_java(lab, java):
    process = example(lab, "java-gc-pauses", [*java, "Digests"])
    assert process.stdout == "16 bytes\n" and process.lines[-1].startswith("5 pauses, ")
    process = example(lab, "java-digest-time", [*java, "-XX:+DTraceMethodProbes", "Digests"])
    calls = {name: int(count) for name, count, _ in map(str.split, process.lines[1:])}
    assert (calls["update"], calls["digest"]) == (200, 1)


def test_postgres_queries(lab, postgres):
    tracer = lab.tracer("-s", EXAMPLES / "postgres-queries.d", "-p", postgres.pid, user=True)
    for query in ["select 1"] * 3 + ["select pg_sleep(0.04)"]:
        postgres.sql(query)
    tables = histograms(tracer.interrupt().stdout)
    assert sum(tables["select 1"].values()) == 3
    assert [bucket >= 32768 for bucket in tables["select pg_sleep(0.04)"]] == [True]
    assert postgres.sql("select 2") == "2\n"
