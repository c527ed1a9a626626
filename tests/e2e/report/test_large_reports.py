"""Reports are read, merged and converted in memory and time that follow their size."""

import json
import resource
import subprocess

import pytest

from harness import SONDE
from saved_reports import FORMATS, histogram, of_kind, save, time_report, timed

SIZE = 1_500_000
IS_SANITIZED = b"__asan_init" in SONDE.read_bytes()


def stack(number):
    return [f"f{number * depth % 97}" for depth in range(1, 19)] + [f"g{number}"]


def lock(number, waiters=1):
    blames = [{"stack": stack(number + n), "count": 1, "wait_ns": 9} for n in range(waiters)]
    return {"name": f"m{number}", "acquisitions": 9, "contentions": waiters, "hold_ns": 9,
            "wait_ns": 9 * waiters, "wait_histogram": histogram([9] * waiters), "waiters": blames}


def calls(count):
    return [{"duration_ns": n + 1, "start_unix_ns": n + 1, "tid": n, "stack": ["step"]}
            for n in range(count)]


# Each makes a report whose size is in proportion to its argument.
SHAPES = {
    "samples": lambda n: of_kind("profile", hz=99, samples=[{"stack": stack(i), "count": 1}
                                                            for i in range(n)]),
    "one-deep-stack": lambda n: of_kind("profile", samples=[{"stack": ["a", "b"] * n, "count": 1}]),
    "functions": lambda n: time_report(*(timed(f"f{i}", [i]) for i in range(n))),
    "slow-calls": lambda n: time_report(timed("step", [5], slowest=calls(n))),
    "threads": lambda n: time_report(
        timed("step", [5], threads=[{"tid": i, "calls": 1, "total_ns": 5} for i in range(n)],
              in_flight=[{"tid": i, "age_ns": i} for i in range(n)]),
        threads=[{"tid": i, "name": "worker"} for i in range(n)]),
    "remarks": lambda n: time_report(
        warnings=[f"warning number {i}" for i in range(n)],
        unmatched=[f"pattern_{i}" for i in range(n)],
        losses=[{"reason": f"reason {i}", "count": 1} for i in range(n)]),
    "locks": lambda n: of_kind("locks", locks=[lock(i) for i in range(n)]),
    "waiters": lambda n: of_kind("locks", locks=[lock(0, n)]),
    "episodes": lambda n: of_kind("locks", locks=[], episodes=[
        {"lock": f"m{i}", "tid": i, "start_unix_ns": i + 1, "duration_ns": 5} for i in range(n)]),
    "unknown-field": lambda n: time_report(from_the_future=[{}, [], 0] * n),
}


def sized(shape):
    size = len(json.dumps(SHAPES[shape](1000)))
    return SHAPES[shape](1000 * SIZE // size)


def run_within(lab, multiple, *arguments):
    """The limit on CPU time is some twenty times what linear work takes."""
    def limit():
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
            resource.setrlimit(resource.RLIMIT_DATA, (multiple * SIZE + 2**22,) * 2)

    return subprocess.run([SONDE, "report", "-o", "/dev/null", *arguments], preexec_fn=limit,
                          capture_output=True, text=True, env=lab.environment(), cwd=lab.dir)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_use_of_a_large_report(lab, shape):
    report = sized(shape)
    path = save(lab, report)
    uses = [["--format", name] for name in FORMATS
            if (name, report.get("kind")) != ("perfetto", "profile")]
    for use in *uses, [path], ["--diff", "--json", path]:
        # OpenMetrics spells out 35 buckets for each row, so its output alone is that large.
        result = run_within(lab, 50 if "openmetrics" in use else 14, *use, path)
        assert result.returncode == 0, (use, result.stderr)


@pytest.mark.parametrize("name", ["functions", "merged_runs"])
def test_a_damaged_report_is_refused_before_it_fills_memory(lab, name):
    result = run_within(lab, 2, save(lab, time_report(**{name: [{}] * (SIZE // 4)})))
    assert result.returncode == 1 and f"damaged: {name}[0]" in result.stderr


def test_many_reports_merge(lab):
    names = [save(lab, of_kind("profile", samples=[{"stack": stack(12 * run + n), "count": 1}
                                                   for n in range(12)]), f"{run}").name
             for run in range(1500)]
    assert run_within(lab, 24, *names).returncode == 0
    assert "18,000 samples" in lab.sonde("report", *names).stdout


@pytest.mark.parametrize("text, cause", [
    ('{"version": 1, "kind": "profile", "lost": 0, "lost": 1, "losses": [], "samples": []}',
     "lost is there twice"),
    ('{"version": 1, "kind": "profile", "lost": 5, "samples": []}', "losses is missing"),
    ('{"version": 1, "losses": [], "samples": []}', "not a sonde report of functions, locks, "),
    ('{"version": 1,\n "lost": 0 "samples": []}', "line 2, column 12"),
    ('{"version": 1, "lost": 0, "samples": [],}', "not valid JSON"),
    ('{"version": 1, "lost": 01, "samples": []}', "not valid JSON"),
    ('{"version": 1, "lost": 0, "samples": [], "x": "\\ud800"}', "not valid JSON"),
    ('{"version": 1, "lost": 0, "samples": [], "x": ' + "[" * 10**5, "too deep"),
    ('{"version": 1, "lost": 0, "samples": []}\n{}', "more after the report's end, on line 2"),
], ids=["twice", "no-losses", "no-kind", "no-comma", "last-comma", "number", "surrogate", "deep",
        "two-reports"])
def test_bad_json_is_explained(lab, text, cause):
    assert cause in lab.sonde("report", "-", stdin=text, status=1).stderr


def test_escapes_and_other_spellings_of_numbers(lab):
    text = ('{"v\\u0065rsion": 1.0, "kind": "profile", "losses": [], "x": {"]": "}\\""},'
            ' "samples": [{"stack": ["a\\"\\u00e9", "\\\\"], "count": 1.5e3}]}')
    (sample,) = json.loads(lab.sonde("report", "-", "--json", stdin=text).stdout)["samples"]
    assert sample == {"stack": ['a"é', "\\"], "count": 1500}
