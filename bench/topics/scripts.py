"""What a D script adds to a call, beside bpftrace and sonde time, and how soon one starts."""

from collections.abc import Iterator
from functools import partial

from harness import ROOT, SONDE, Lab

from bench import calls, peers
from bench.measuring import Figure, elapsed_ms, medians, ratio

FAST_CALLS = 2_100_000
SLOW_CALLS = 52_500


def long_script() -> str:
    """200 lines, with variables, strings and aggregations in each clause."""
    return "".join(f"""BEGIN /pid > {n}/ {{
        self->t{n} = timestamp;
        names[{n}, probename] = strjoin(execname, lltostr({n}));
        @sizes{n}[names[{n}, probename]] = quantize(timestamp - self->t{n});
        }}
        """ for n in range(40)) + "BEGIN { exit(0); }"


def measure(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)
    commands: dict[str, list[object]] = {
        "untraced": [binary, FAST_CALLS],
        "time": [*calls.timed_by_sonde(), binary, FAST_CALLS],
        "count": [SONDE, "-qn", "pid$target::subject:entry { @[probefunc] = count(); }",
                  "-c", f"{binary} {FAST_CALLS}"],
        "script": [SONDE, "-s", ROOT / "examples" / "function-latency.d",
                   "-c", f"{binary} {FAST_CALLS}", "subject"],
    }
    if peers.can_run("bpftrace"):
        commands["bpftrace"] = [*peers.bpftrace_timing(lab, binary, "subject"), "-c",
                                f"{binary} {SLOW_CALLS}"]
    times = medians({name: partial(calls.ns_per_call, lab, *command)
                     for name, command in commands.items()}, rounds=5)
    added = {name: value - times["untraced"] for name, value in times.items()}
    start = partial(elapsed_ms, partial(lab.sonde, "-qn", long_script()))

    yield Figure("function-latency.d adds", added["script"], "ns")
    yield Figure("sonde time adds", added["time"], "ns")
    yield Figure("The same script in bpftrace adds", added.get("bpftrace"), "ns")
    yield Figure("The script against sonde time", added["script"] / added["time"], "x", at_most=3)
    yield Figure("bpftrace against the script", ratio(added.get("bpftrace"), added["script"]), "x",
                 at_least=30)
    yield Figure("@[probefunc] = count() at an entry adds", added["count"], "ns")
    yield Figure("A 200-line script compiles, runs and ends in",
                 medians({"start": start}, rounds=11)["start"], "ms", at_most=50)
