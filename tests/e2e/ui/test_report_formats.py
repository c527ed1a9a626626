"""Each format is read by its real consumer, with plain names and with hostile ones."""

import collections
import csv
import html.parser
import json
import re

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import CACHE, function
from saved_reports import (HOSTILE, KINDS, render, sample, sample_path, save, time_report, timed,
                           with_hostile_names)

every_kind = pytest.mark.parametrize("kind", KINDS)


def hostile(lab, kind):
    return save(lab, with_hostile_names(sample(kind)))


@every_kind
def test_text_lets_no_control_through(lab, kind):
    text = render(lab, "text", hostile(lab, kind)).read_text()
    assert "x1b[2J" in text and not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", text)
    assert render(lab, "text", "--ascii", hostile(lab, kind)).read_bytes().isascii()


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def test_csv_has_the_figures(lab):
    rows = {row["name"]: row for row in read_csv(render(lab, "csv", sample_path("time")))}
    for entry in sample("time")["functions"]:
        for key in "calls", "total_ns", "p99_ns":
            assert int(rows[entry["name"]][key]) == entry[key]


def test_outer_time_and_error_reach_every_table(lab):
    recursive = timed("descend", [10**9] * 4, outer_ns=10**9, self_ns=10**9)
    doubtful = timed("step", [2 * 10**9], error_ns=10**9)
    new = save(lab, time_report(recursive, doubtful))
    old = save(lab, time_report(timed("descend", [10**9])), "old.json")
    rows = re.findall(r"^(descend|step) +\d+ +(\S+)", render(lab, "text", new).read_text(), re.M)
    assert rows == [("step", "1.0s..3.0s"), ("descend", "1.00s")]
    figures = {row["name"]: (row["total_ns"], row["outer_ns"], row["error_ns"])
               for row in read_csv(render(lab, "csv", new, new, old))}
    assert figures == {"descend": ("9000000000", "3000000000", "0"),
                       "step": ("4000000000", "4000000000", "2000000000")}
    merged = json.loads(render(lab, "json", old, new).read_text())
    assert function(merged, "descend")["outer_ns"] == 2 * 10**9


@every_kind
def test_no_csv_cell_is_a_formula(lab, kind):
    rows = read_csv(render(lab, "csv", hostile(lab, kind)))
    assert len(rows) == len(read_csv(render(lab, "csv", sample_path(kind)))) > 0
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row.values())


@every_kind
def test_promtool_accepts_openmetrics(lab, kind):
    for path in sample_path(kind), hostile(lab, kind):
        metrics = render(lab, "openmetrics", path)
        lab.run("sh", "-c", 'promtool check metrics <"$0"', metrics)
        assert list(text_string_to_metric_families(metrics.read_text()))


def test_openmetrics_histogram_is_exact(lab):
    text = render(lab, "openmetrics", sample_path("time")).read_text()
    entry = function(sample("time"), "db_get")
    values = {(one.name.removeprefix("sonde_call_duration_seconds_"), one.labels.get("le")):
              one.value for family in text_string_to_metric_families(text)
              for one in family.samples if one.labels.get("function") == "db_get"}
    assert values["count", None] == entry["returns"]
    assert values["sum", None] == pytest.approx(entry["total_ns"] / 1e9)
    bounds = [bound for name, bound in values if name == "bucket"]
    assert len(bounds) > 30
    for bound in bounds:
        assert values["bucket", bound] == sum(bucket["count"] for bucket in entry["histogram"]
                                              if bucket["hi_ns"] <= float(bound) * 1e9 + 0.5)


def test_folded_keeps_every_sample_on_its_line(lab):
    expected = collections.Counter()
    for one in sample("profile")["samples"]:
        expected[(*one["stack"], *[one.get("syscall")] * one.get("waiting", 0))] += one["count"]
    for path in sample_path("profile"), hostile(lab, "profile"):
        lines = [line.rpartition(" ") for line in
                 render(lab, "folded", path).read_text().splitlines()]
        assert {int(count): stack.count(";") + 1 for stack, _, count in lines} == {
            count: len(stack) for stack, count in expected.items()}


def pprof(lab, path, *flags, focus=None):
    rendered = render(lab, "pprof", path, *(["--focus", focus] if focus else []))
    return lab.run("go", "tool", "pprof", "-symbolize=none", *flags, rendered,
                   env={"GOCACHE": str(CACHE / "go-cache")}).stdout


@pytest.mark.parametrize("kind, index, name, flat", [
    ("time", "calls", "db_get", 12001), ("locks", "contentions", "[cache_lock]", 840),
    ("profile", "samples", "hash_key", 580)])
def test_pprof_reads_the_figures(lab, kind, index, name, flat):
    top = pprof(lab, sample_path(kind), "-top", f"-sample_index={index}")
    assert re.search(rf"^ *{flat} .* {re.escape(name)}$", top, re.MULTILINE), top
    assert "onerror" in pprof(lab, hostile(lab, kind), "-raw")


@pytest.mark.parametrize("kind, durations_ns", [
    ("time", [call["duration_ns"] for call in function(sample("time"), "db_get")["slowest"]]),
    ("locks", [episode["duration_ns"] for episode in sample("locks")["episodes"]])])
def test_perfetto_has_a_slice_for_each(lab, kind, durations_ns):
    events = json.loads(render(lab, "perfetto", hostile(lab, kind)).read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] in "Xb"]
    ends = {event["id"]: event["ts"] for event in events if event["ph"] == "e"}
    assert set(durations_ns) <= {round(1000 * (span.get("dur") or ends[span["id"]] - span["ts"]))
                                 for span in spans}
    assert all(span["ts"] >= 0 and span["tid"] and HOSTILE in span["name"] for span in spans)


def test_an_empty_timeline_says_what_would_fill_it(lab):
    path = save(lab, time_report(timed("step", [5])))
    process = lab.sonde("report", path, "--format", "perfetto")
    assert "--slower" in process.stderr and "traceEvents" in json.loads(process.stdout)


def test_a_profile_has_no_timeline(lab):
    process = lab.sonde("report", sample_path("profile"), "--format", "perfetto", status=2)
    assert "pprof" in process.stderr


class Page(html.parser.HTMLParser):
    """The tags of a page, the text that its script drew, and the colours of its flames."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text, self._drawn = set(), set(), "", False
        self.colours = {}
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        self._drawn |= tag == "main"
        values = dict(attributes)
        if "title" in values and (colour := re.search(r"rgb\((.*?)\)", values.get("style", ""))):
            name = re.match(r"\w*", values["title"])[0]
            self.colours[name] = [int(part) for part in colour[1].split(",")]

    def handle_endtag(self, tag):
        self._drawn &= tag != "main"

    def handle_data(self, data):
        self.text += data * self._drawn


def draw(lab, *arguments):
    path = render(lab, "html", *arguments)
    browser = lab.run("chromium", "--headless", "--no-sandbox", "--disable-gpu",
                      "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr",
                      f"--user-data-dir={lab.dir}/browser", "--dump-dom", path.as_uri(),
                      timeout_s=180)
    assert "CONSOLE" not in browser.stderr
    return Page(browser.stdout)


@pytest.mark.parametrize("kind, words", [
    ("time", ["db_get", "12,001", "Histogram", "Heat map", "Slowest calls", "Flame graph"]),
    ("locks", ["cache_lock", "840", "Deadlock", "Held meanwhile", "Flame graph"]),
    ("profile", ["hash_key", "29.0%", "Flame graph"]),
    ("heap", ["cache_put", "200MiB", "Growth over time", "Sizes", "Flame graph"])])
def test_chromium_draws_the_page_and_runs_no_name(lab, kind, words):
    page = draw(lab, hostile(lab, kind))
    assert all(word in page.text for word in [*words, "<img src=x"]), page.text
    assert "\\u202e" in page.text and not set(page.text) & {"\x1b", "\u202e", "\x9b"}
    assert "img" not in page.tags and not page.attributes & {"src", "href", "onerror"}


def test_one_page_holds_several_kinds(lab):
    idle = [timed(f"idle_{n}", [], from_glob=True) for n in range(1200)]
    times = save(lab, time_report(timed("busy", [100], from_glob=True), timed("named", []), *idle))
    page = draw(lab, times, sample_path("profile"), sample_path("locks"), sample_path("profile"),
                "--focus", "db_get", "--tree")
    assert page.text.startswith("timeprofilelocks") and "cache_lock" in page.text
    assert "1,560 of 4,000" in page.text and "29.0%" in page.text and "epoll_wait" not in page.text
    assert "39.0%10.0%1,560 samples▾db_get" in page.text
    assert "named" in page.text and "1,200 other functions were not called" in page.text
    assert "idle_7" not in page.text


def test_the_page_of_a_comparison_colours_only_what_changed(lab):
    def run(grown):
        counts = {"grown" + HOSTILE: grown, "shrunk": 1000 - grown, "noisy": 500 + grown // 50}
        return save(lab, sample("profile") | {"samples": [
            {"stack": [name, "main"], "count": count} for name, count in counts.items()]},
            str(grown))

    page = draw(lab, "--diff", run(200), run(800))
    assert "1 slower, 1 faster, 1 same" in page.text and "Differential flame graph" in page.text
    assert "img" not in page.tags and not set(page.text) & {"\x1b", "\u202e"}
    red, _, blue = page.colours["grown"]
    assert red > 1.4 * blue and page.colours["shrunk"][2] > 1.4 * page.colours["shrunk"][0]
    assert page.colours["noisy"] == page.colours["main"]


def test_pprof_is_told_what_was_left_out(lab):
    assert "780 of 2,000" in pprof(lab, sample_path("profile"), "-comments", focus="db_get")


def test_the_page_shows_source_as_text(lab):
    (lab.dir / "shop.c").write_text("int a;\n" + HOSTILE.replace("\n", "") + "\nint b;\n")
    frames = [{"name": "weigh", "file": str(lab.dir / "shop.c"), "line": 2}]
    report = sample("profile") | {"samples": [{"stack": ["main"], "frames": frames, "count": 5}]}
    page = draw(lab, save(lab, report))
    assert "shop.c:2 weigh" in page.text and "1int a;100%100%2=x\\x1b[2J" in page.text
    assert "<img src=x" in page.text and "img" not in page.tags


def test_the_table_keeps_the_own_part_of_a_long_name(lab):
    owner = "Cache<int, std::map<int, char, std::less<int> > >"
    names = f"{owner}::get(int)", f"{owner}::operator<({owner} const&)", "max<int>(int, int)"
    report = time_report(*(timed(name, [100]) for name in names), overhead_percent=0.01)
    text = draw(lab, save(lab, report)).text
    assert "Cache<>::get(int)" in text and "Cache<>::operator<(Cache<> const&)" in text
    assert names[2] in text and "Overhead<0.1%" in text


def explained(name="load_user", peer="10.0.0.7:5432"):
    """A report with one slow call, inside another that is kept too."""
    stack = ["recv", name, "handle", "main"]
    wait = {"syscall": "recvfrom", "on": peer, "under": name, "wait_ns": 92_000_000, "stack": stack}
    why = {"calls": 1, "cpu_ns": 5_000_000, "runnable_ns": 2_000_000, "blocked_ns": 92_000_000,
           "unseen_ns": 1_000_000, "waits": [wait],
           "running": [{"under": "parse", "cpu_ns": 4_000_000, "stack": ["parse", "handle"]}]}
    own = why | {"waits": [wait | {"episodes": [{"at_ns": 3_000_000, "duration_ns": 92_000_000}]}],
                 "runnable_episodes": [{"at_ns": 95_000_000, "duration_ns": 2_000_000}]}
    call = {"duration_ns": 10**8, "start_unix_ns": 10**18, "tid": 100, "stack": stack[2:],
            "args": [], "retval": 0, "why": own}
    return time_report(*(timed(each, [10**8], why=why, slowest=[call])
                         for each in ("handle", "serve")), start_unix_ns=10**18)


def test_why_is_in_the_text_and_adds_up_in_a_merge(lab):
    one, other = save(lab, explained()), save(lab, explained(peer="10.0.0.8:5432"), "other.json")
    text = render(lab, "text", one).read_text()
    assert "92% of the slow call's time: recv from 10.0.0.7:5432, under load_user" in text
    assert "running 5.0%, runnable 2.0%, blocked 92%, unseen 1.0%" in text
    assert "recv < load_user < handle\n" in text and "running in parse" in text
    why = function(json.loads(render(lab, "json", one, other, one).read_text()), "handle")["why"]
    assert (why["calls"], why["blocked_ns"]) == (3, 276_000_000)
    assert [(wait["on"], wait["wait_ns"]) for wait in why["waits"]] == [
        ("10.0.0.7:5432", 184_000_000), ("10.0.0.8:5432", 92_000_000)]
    assert why["summary"] == "92% of the slow calls' time: blocked in recvfrom, under load_user"


def test_waits_share_a_line_only_if_they_have_its_path(lab):
    waits = [{"syscall": "epoll_wait", "on": "", "under": "await", "wait_ns": ms * 10**6,
              "stack": ["epoll_wait", "await", inner, "handle", outer]}
             for ms, inner, outer in [(50, "nap", "a"), (30, "lock", "a"), (20, "nap", "b")]]
    why = {"calls": 3, "cpu_ns": 0, "runnable_ns": 0, "blocked_ns": 10**8, "unseen_ns": 0,
           "waits": waits, "running": []}
    path = save(lab, time_report(timed("handle", [10**8], why=why)))
    text = render(lab, "text", path).read_text()
    assert "100% of the slow calls' time: blocked in epoll_wait, under await" in text
    lines = re.findall(r"(\d+)% +[\d.]+ms  blocked in epoll_wait[^<]*< await < (\w+)", text)
    assert lines == [("70", "nap"), ("30", "lock")], text


def test_the_timeline_has_each_wait_once_inside_its_call(lab):
    events = json.loads(render(lab, "perfetto", save(lab, explained())).read_text())["traceEvents"]
    slices = [(each["name"], each["ts"], each["dur"]) for each in events if each["ph"] == "X"]
    assert slices[2:] == [("recv from 10.0.0.7:5432", 3000, 92000),
                          ("waiting for a processor", 95000, 2000)]
    assert all(each["args"]["why"]["blocked_ns"] == 92_000_000
               for each in events if each.get("cat") == "slow call")


def test_the_page_says_why_and_a_target_stays_text(lab):
    path = save(lab, explained("load" + HOSTILE, "/tmp/" + HOSTILE))
    page = draw(lab, path)
    assert "Why it was slow, in 1 call of 100ms in all" in page.text
    assert "92% of the slow call's time: recv from /tmp/=x" in page.text
    assert "img" not in page.tags and not set(page.text) & {"\x1b", "\u202e", "\x9b"}
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", render(lab, "text", path).read_text())
