"""A kernel call under sonde time, beside the D script that does the same, in the guest."""

from collections.abc import Iterator

from guest.lab import GuestLab
from harness import Lab

from bench.in_guest import guest_lab
from bench.measuring import Figure
from bench.topics.kernel_scripts import FUNCTION, ROUNDS, TRACERS, ns_per_call


def under_time(guest: GuestLab) -> float:
    tracer = guest.tracer("time", f"kernel:{FUNCTION}", "--system")
    cost = ns_per_call(guest)
    assert FUNCTION in tracer.interrupt().stdout
    return cost


def under_script(guest: GuestLab) -> float:
    tracer = guest.start(*TRACERS["sonde"])
    tracer.expect("ready\n")
    cost = ns_per_call(guest)
    tracer.interrupt()
    return cost


def measure(lab: Lab) -> Iterator[Figure]:
    with guest_lab() as guest:
        rounds = [(under_time(guest), under_script(guest)) for _ in range(ROUNDS)]
    timed, scripted = (min(costs) for costs in zip(*rounds))

    yield Figure("A kernel call, sonde time", timed, "ns")
    yield Figure("A kernel call, a D script", scripted, "ns")
    yield Figure("A kernel call, sonde time against the script", timed / scripted, "x", at_most=1)
