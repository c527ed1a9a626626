"""`sonde report --diff` calls nothing slower that chance explains, and misses no plain change."""

import collections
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


def profile(counts, hz=100, seconds=10, **fields):
    """counts maps paths such as "main;parse" to samples."""
    return of_kind("profile", hz=hz, duration_ns=seconds * 10**9, **fields, samples=[
        {"stack": path.split(";")[::-1], "count": count} for path, count in counts.items()])


def changed_nodes(lab, before, after):
    paths = save(lab, before, "before.json"), save(lab, after, "after.json")
    tree = render_json(lab, "--diff", "--tree", *paths)["tree"]
    return changed({node["name"]: node["verdict"] for node in tree})


def test_another_rate_and_duration_change_nothing(lab):
    chance = random.Random(4)

    def run(hz, seconds):
        paths = [f"main;g{n % 20};f{n}" for n in range(300)]
        drawn = chance.choices(paths, [1 / n for n in range(1, 301)], k=hz * seconds)
        return profile(collections.Counter(drawn), hz, seconds)

    before, after = run(99, 10), run(999, 30)
    assert changed(verdicts(lab, before, after)) == changed_nodes(lab, before, after) == {}


@pytest.mark.parametrize("after", [
    profile({"main;f": 3000, "main;g": 1000}, hz=200, seconds=20, exited=True),
    profile({"main;f": 9000, "main;g": 3000}, hz=200, seconds=30)], ids=["by run", "by second"])
def test_a_share_that_only_gave_way_is_the_same(lab, after):
    before = profile({"main;f": 500, "main;g": 500}, exited=True)
    assert changed(verdicts(lab, before, after)) == {"f": "slower"}
    assert changed_nodes(lab, before, after) == {"f": "slower"}
    assert changed(verdicts(lab, after, before)) == {"f": "faster"}


def test_a_change_that_is_spread_over_many_callees_is_named(lab):
    def run(each):
        counts = {f"main;pack;f{n}": each for n in range(100)} | {"main;rest": 1000}
        return save(lab, profile(counts), str(each))

    text = lab.sonde("report", "--diff", run(2), run(5)).stdout
    assert "101 same" in text and "pack grew the most: 17% to 33%" in text


def test_shares_that_trade_places_both_change(lab):
    found = verdicts(lab, profile({"f": 1000, "g": 1000}), profile({"f": 1120, "g": 880}))
    assert found == {"f": "slower", "g": "faster"}


def test_stacks_that_stand_for_many_periods_are_less_evidence(lab):
    def runs(periods):
        return (profile({"f": count, "g": 2000 - count}, periods_squared=2000 * periods)
                for count in (1000, 1200))

    assert changed(verdicts(lab, *runs(1))) and not changed(verdicts(lab, *runs(20)))


def test_a_narrowed_comparison_keeps_the_shares_of_the_whole(lab):
    paths = (save(lab, profile({"a;f": count, "b;g": 1000 - count}), str(count))
             for count in (100, 300))
    (change,) = render_json(lab, "--diff", *paths, "--focus", "a")["changes"]
    assert (change["name"], change["verdict"], change["change_percent"]) == ("f", "slower", 20)


def test_a_kernel_lock_is_one_whoever_waited_first(lab):
    def run(address, pid, *functions):
        waits = durations(random.Random(5), 200, 100)
        waiters = [{"stack": ["__mutex_lock_[k]", f"{function}_[k]"], "count": 100,
                    "wait_ns": sum(waits) // 2} for function in functions]
        return of_kind("locks", locks=[
            lock(f"{address} ({functions[0]})", waits)
            | {"kind": "kernel-mutex", "address": address, "waiters": waiters},
            lock(f"mmap_lock of pid {pid}", waits) | {"kind": "kernel-rwsem"}])

    first = run("0xffff1000", 7, "pipe_write", "pipe_read")
    assert verdicts(lab, first, run("0xffff2000", 8, "pipe_read", "pipe_poll")) == {
        "0x* (pipe_poll)": "same", "mmap_lock of pid *": "same"}
    paths = save(lab, first, "first"), save(lab, run("0xffff1000", 7, "pipe_read"), "second")
    assert [each["contentions"] for each in render_json(lab, *paths)["locks"]] == [400, 400]
    text = lab.sonde("report", "--diff", *paths).stdout
    assert "mean wait" in text and "acqui" not in text.lower()


def test_locks_are_matched_by_origin_and_their_waiters_by_work(lab):
    chance = random.Random(5)

    def waited_at(name, function, count, scale):
        waits = durations(chance, count, 100 * scale)
        return lock(name, waits) | {"acquisitions": 20 * count, "waiters": [
            {"stack": [function, "main"], "count": count, "wait_ns": sum(waits)}]}

    def run(seconds, scale):
        return of_kind("locks", duration_ns=seconds * 10**9, locks=[
            waited_at("log_lock", "log", 900 * seconds, 1),
            *(waited_at(f"{chance.getrandbits(40):#x} (connect)", "send", 300 * seconds, scale)
              for _ in range(3))])

    assert changed_nodes(lab, run(1, 1), run(5, 1)) == {}
    before, after = run(1, 1), run(5, 3)
    assert changed(verdicts(lab, before, after)) == {"0x* (connect)": "slower"}
    assert set(changed_nodes(lab, before, after)) == {"main", "send", "[0x* (connect)]"}
