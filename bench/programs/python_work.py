"""Each line of input runs some calls, under cProfile if it says so, and is answered with the
nanoseconds that they took."""

import cProfile
import sys
import time


def handle(number: int) -> int:
    return number + 1


def serve(calls: int, depth: int) -> None:
    if depth:
        serve(calls, depth - 1)
        return
    for number in range(calls):
        handle(number)


print("ready", flush=True)
for line in sys.stdin:
    profiler = cProfile.Profile()
    if line == "cProfile\n":
        profiler.enable()
    start = time.perf_counter_ns()
    serve(int(sys.argv[1]), 20)
    took = time.perf_counter_ns() - start
    profiler.disable()
    print(took, "done", sep="\n", flush=True)
