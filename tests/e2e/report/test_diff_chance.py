"""`sonde report --diff` calls nothing slower that chance explains, and misses no plain change."""

import random

import pytest

from saved_reports import histogram, of_kind, render_json, save, time_report, timed

MEASURES = "p50", "p90", "p99", "mean"


def durations(chance, count, scale=1):
    return [int(scale * chance.lognormvariate(9, 1)) for _ in range(count)]


def verdicts(lab, before, after, *flags):
    paths = save(lab, before, "before.json"), save(lab, after, "after.json")
    changes = render_json(lab, "--diff", *paths, *flags)["changes"]
    return {change["name"]: change["verdict"] for change in changes}


def changed(found):
    return {name: verdict for name, verdict in found.items() if verdict != "same"}


@pytest.mark.parametrize("measure", MEASURES)
def test_only_the_function_that_changed_is_slower(lab, measure):
    chance = random.Random(1)

    def run(counts, scale):
        return time_report(timed("changed", durations(chance, 5000, scale)),
                           *(timed(f"f{n}", durations(chance, counts[n % 5])) for n in range(200)))

    found = verdicts(lab, run([1, 3, 10, 100, 5], 1), run([1, 3, 10, 100, 500], 2), "--by", measure)
    assert changed(found) == {"changed": "slower"}


@pytest.mark.parametrize("measure", MEASURES)
def test_a_dozen_calls_show_a_plain_change_and_one_does_not(lab, measure):
    def run(base_ns):
        return time_report(timed("dozen", [base_ns + 90 * n for n in range(12)]),
                           timed("once", [base_ns]))

    assert changed(verdicts(lab, run(10_000), run(20_000), "--by", measure)) == {"dozen": "slower"}
    assert changed(verdicts(lab, run(20_000), run(10_000), "--by", measure)) == {"dozen": "faster"}


@pytest.mark.parametrize("measure", ["p99", "mean"])
def test_one_long_call_fails_no_limit_and_is_mentioned(lab, measure):
    paths = [save(lab, time_report(timed("step", [1000] * 49 + [last_ns])), str(last_ns))
             for last_ns in (1000, 900_000)]
    process = lab.sonde("report", "--diff", *paths, "--by", measure, "--fail-over", "10")
    assert "sampling error" in process.stderr and "sampling error" in process.stdout
    (change,) = render_json(lab, "--diff", *paths, "--by", measure)["changes"]
    assert change["within_sampling_error"]


def lock(name, waits):
    return {"name": name, "acquisitions": 10_000, "contentions": len(waits), "hold_ns": 1,
            "wait_ns": sum(waits), "wait_histogram": histogram(waits)}


def test_locks_are_judged_by_the_waits_that_they_had(lab):
    chance = random.Random(2)

    def run(scale, rare):
        return of_kind("locks", locks=[
            lock("changed", durations(chance, 500, 100 * scale)), lock("rare", [10**7] * rare),
            *(lock(f"m{n}", durations(chance, chance.randint(5, 9), 100)) for n in range(100))])

    assert changed(verdicts(lab, run(1, 0), run(2, 3))) == {"changed": "slower"}


def test_a_profile_of_many_functions(lab):
    chance = random.Random(3)

    def run(weight):
        names = chance.choices(range(300), [weight] + [1] * 299, k=3000)
        return of_kind("profile", hz=99,
                       samples=[{"stack": [f"f{name}"], "count": 1} for name in names])

    assert changed(verdicts(lab, run(10), run(30))) == {"f0": "slower"}


def test_a_change_within_the_probes_own_error_is_the_same(lab):
    def run(ns):
        return time_report(timed("sure", [ns] * 100), timed("unsure", [ns] * 100, error_ns=30 * ns))

    assert changed(verdicts(lab, run(10_000), run(12_000))) == {"sure": "slower"}
