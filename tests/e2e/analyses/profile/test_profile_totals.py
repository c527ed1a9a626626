"""Samples add up to the CPU time, and go to the code that used it, however the target runs."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import IS_ROOT, SONDE, build

HZ = 499
PARANOIA = Path("/proc/sys/kernel/perf_event_paranoid")
PARANOID = int(PARANOIA.read_text()) if PARANOIA.exists() else 4
ONE_CPU = "taskset", "-c", min(os.sched_getaffinity(0))

# Other tests would compete for the processors, and for a plain user's allowance of locked memory.
pytestmark = pytest.mark.alone
needs_perf = pytest.mark.skipif(PARANOID > 2, reason="needs perf events for a plain user")


@pytest.fixture(params=[pytest.param("perf", marks=needs_perf), "ptrace"])
def sampler(request):
    return request.param


class Profile:
    """A profile of cpu_shapes.c, beside what the program measured, both in samples."""

    def __init__(self, report, output):
        self.report = report
        figures = json.loads(re.search(r"{.*}", output)[0])
        self.earned = {name: ms * report["hz"] / 1000 for name, ms in figures.items()}
        self.total = sum(sample["count"] for sample in report["samples"]) + report["lost"]

    def count(self, name):
        return sum(sample["count"] for sample in self.report["samples"] if name in sample["stack"])

    def check_total(self):
        assert self.total == pytest.approx(self.earned["total"], rel=0.15)

    def check(self, *names):
        """A share may be off by 10 points, which is four times its sampling error."""
        self.check_total()
        for name in names:
            assert self.count(name) == pytest.approx(self.earned[name], abs=0.1 * self.total), name


def profile(lab, sampler, *shape, options=(), under=(), user=False):
    path = lab.dir / "profile.json"
    process = lab.run(*under, SONDE, "profile", "--sampler", sampler, "--hz", HZ, "-f", *options,
                      "--json", "-o", path, "--", build("cpu_shapes.c"), *shape, user=user)
    return Profile(json.loads(path.read_text()), process.stdout)


@pytest.mark.parametrize("shape, burst_us", [("threads", 700), ("threads", 3000),
                                             ("processes", 1000)])
def test_lives_of_about_a_period(lab, sampler, shape, burst_us):
    profile(lab, sampler, shape, burst_us, 900).check("opening", "closing", "steady")


@pytest.mark.parametrize("under", [(), ONE_CPU], ids=["anywhere", "one-cpu"])
@pytest.mark.parametrize("burst_us", [300, 2000])
def test_computing_and_sleeping_by_turns(lab, sampler, burst_us, under):
    result = profile(lab, sampler, "sleeps", burst_us, 900, under=under)
    result.check_total()
    assert result.count("rest") < 0.15 * result.total
    # A kernel that does not let sonde preempt the target leaves more of the time unsampled.
    sampled = result.total - result.count("[unsampled]")
    for name in "opening", "closing":
        assert result.count(name) == pytest.approx(sampled / 2, abs=0.15 * result.total)


def test_time_in_system_calls_goes_to_their_callers(lab):
    profile(lab, "ptrace", "kernel", 1000, 900, user=True).check("steady", "copying")


@pytest.mark.skipif(PARANOID != 2, reason="needs perf events that may not see the kernel")
def test_kernel_time_without_privilege_is_a_row(lab):
    result = profile(lab, "perf", "kernel", 1000, 900, user=True)
    result.check("steady")
    assert result.count("[kernel]") == pytest.approx(result.earned["copying"],
                                                     abs=0.15 * result.total)
    assert any("[kernel]" in note for note in result.report["notes"])


@needs_perf
def test_small_limit_on_locked_memory(lab):
    result = profile(lab, "perf", "threads", 1000, 900, under=("prlimit", "--memlock=65536"),
                     user=True)
    result.check("opening", "closing", "steady")


@needs_perf
@pytest.mark.skipif(not IS_ROOT, reason="needs root, to make a time namespace")
@pytest.mark.parametrize("offset_s", [86400, -5])
def test_time_namespace(lab, offset_s):
    under = "unshare", "--time", f"--monotonic={offset_s}", "--fork"
    if lab.run(*under, "true", status=None).status:
        pytest.skip("needs time namespaces")
    process = lab.run(*under, SONDE, "profile", "--sampler", "perf", "--hz", HZ, "--json", "-o",
                      "profile.json", "--", "env", build("cpu_shapes.c"), "sleeps", 20000, 200)
    report = json.loads((lab.dir / "profile.json").read_text())
    Profile(report, process.stdout).check("opening", "closing")


def test_time_before_the_attach_does_not_count(lab, sampler):
    target = lab.target(build("cpu_shapes.c"), "threads", 1000, 400, "attach")
    report = lab.trace_work(target, "profile", "--sampler", sampler, "--hz", HZ)
    Profile(report, target.finish().stdout).check_total()
    idle = lab.attach(lab.target(build("cpu_shapes.c"), "threads", 1000, 1, "attach"), "profile",
                      "--sampler", sampler, "--hz", 9999)
    assert sum(sample["count"] for sample in idle.report()["samples"]) <= 5


def test_short_threads_by_the_wall_clock(lab, sampler):
    result = profile(lab, sampler, "threads", 1000, 600, options=["--wall"])
    assert result.count("burst") > 0.5 * (result.earned["opening"] + result.earned["closing"])


@pytest.mark.parametrize("user", [False, True])
@pytest.mark.parametrize("shape", ["threads", "kernel"])
def test_the_profile_provider_fires_for_all_the_time(lab, shape, user):
    program = lab.copy(build("cpu_shapes.c"))
    process = lab.sonde("-q", "-n", f"profile-{HZ} {{ @ = count(); }}", "-c",
                        f"{program} {shape} 700 600", user=user)
    earned = json.loads(process.stdout.splitlines()[0])["total"] * HZ / 1000
    fired = int(process.stdout.split()[-1])
    dropped = sum(int(count) for count in re.findall(r"(\d+) drops", process.stderr))
    assert fired + dropped == pytest.approx(earned, rel=0.15)
    assert fired > 0.7 * earned


@needs_perf
def test_samples_that_find_no_room_are_still_counted(lab):
    """Small buffers, the highest rate, and one CPU for both sonde and the target."""
    profile(lab, "perf", "sleeps", 50000, 300, options=["--hz", 10000], user=True,
            under=("prlimit", "--memlock=0", *ONE_CPU)).check_total()


def test_no_row_falls_from_one_report_to_the_next(lab, sampler):
    process = lab.sonde("profile", "--sampler", sampler, "--hz", HZ, "-i", "100ms", "--json", "--",
                        build("cpu_shapes.c"), "threads", 700, 900)
    reports = [json.loads(line) for line in process.stdout.splitlines() if '"samples"' in line]
    assert len(reports) > 3
    for row in "[kernel]", "[unsampled]":
        counts = [sum(sample["count"] for sample in report["samples"] if sample["stack"] == [row])
                  for report in reports]
        assert counts == sorted(counts)


@needs_perf
def test_children_that_soon_exec_have_names(lab):
    report = lab.report("profile", "--sampler", "perf", "--hz", 999, "-f", "--", "bash", "-c",
                        "for i in {1..150}; do /bin/true; done")
    unknown = sum(sample["count"] for sample in report["samples"]
                  if sample["stack"][-1] == "[unknown]")
    assert unknown < 0.08 * sum(sample["count"] for sample in report["samples"])
