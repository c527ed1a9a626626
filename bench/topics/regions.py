"""What timing an inlined copy and counting a line add, beside timing a function that does the
same."""

from collections.abc import Iterator

from harness import SONDE, Lab

from bench.measuring import Figure, program
from bench.topics.call_cost import FAST_CALLS, added_ns, against, typical

COUNTED_LINE = "regions.c:9"


def measure(lab: Lab) -> Iterator[Figure]:
    run: list[object] = [lab.copy(program("regions.c", flags="-g")), FAST_CALLS]
    added = added_ns(lab, {"untraced": run} | {
        name: [SONDE, "time", name, "--", *run] for name in ("subject", "copied", COUNTED_LINE)
    }, rounds=15)
    yield Figure("Timing an inlined copy adds", typical(added, "copied"), "ns")
    yield Figure("... against timing a function", against(added, "copied", "subject"), "x")
    yield Figure("Counting a line adds", typical(added, COUNTED_LINE), "ns")
    yield Figure("... against timing a function", against(added, COUNTED_LINE, "subject"), "x")
