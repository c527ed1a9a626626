"""Builds saved reports from known durations, independently of sonde's own code."""

import collections
import json

from harness import ROOT

KINDS = ("time", "locks", "profile", "heap")
FORMATS = ("text", "json", "csv", "openmetrics", "folded", "pprof", "perfetto", "html")
HOSTILE = "=x\x1b[2J\n\"a\\b\",;</script><img src=x onerror=\"document.title='run'\">\u202e\x9b€"


def sample_path(kind):
    """A report of format version 1, with invented figures, that must stay readable for ever."""
    return ROOT / "tests" / "reports" / f"v1-{kind}.json"


def sample(kind):
    return json.loads(sample_path(kind).read_text())


def histogram(durations):
    def bounds(ns):
        width = 1 << max(ns.bit_length() - 6, 0)
        return ns - ns % width, ns - ns % width + width

    counts = collections.Counter(map(bounds, durations))
    return [{"lo_ns": lo, "hi_ns": hi, "count": n} for (lo, hi), n in sorted(counts.items())]


def timed(name, durations, **fields):
    """An entry of "functions" for calls of these durations."""
    return {"name": name, "object": "app", "engine": "jump", "calls": len(durations),
            "returns": len(durations), "total_ns": sum(durations), "self_ns": sum(durations),
            "min_ns": min(durations, default=0), "max_ns": max(durations, default=0),
            "histogram": histogram(durations)} | fields


def of_kind(kind, **fields):
    return {"version": 1, "kind": kind, "losses": [], "duration_ns": 10**9} | fields


def time_report(*functions, **fields):
    return of_kind("time", command="./app", pids=[100], host="alpha",
                   functions=list(functions)) | fields


def with_hostile_names(value, key=None):
    """A copy of a report in which every name from the target ends in HOSTILE, and starts with =."""
    if isinstance(value, dict):
        return {key: with_hostile_names(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [with_hostile_names(item, key) for item in value]
    is_keyword = key in ("engine", "address", "source") or (key == "kind" and value in KINDS)
    return f"={value}{HOSTILE}" if isinstance(value, str) and not is_keyword else value


def save(lab, report, name="saved.json"):
    path = lab.dir / name
    path.write_text(json.dumps(report))
    return path


def render(lab, format_name, *paths):
    """The file that `sonde report` makes of these in that format."""
    output = lab.dir / f"rendered.{format_name}"
    assert lab.sonde("report", *paths, "--format", format_name, "-o", output).stderr == ""
    return output


def render_json(lab, *paths):
    return json.loads(render(lab, "json", *paths).read_text())
