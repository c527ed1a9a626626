"""What is particular to the heap in the formats, and in merging, narrowing and comparing."""

import csv
import json
import re

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import CACHE
from heaps import EXACT, FIGURES, check_consistent, figures, shapes
from saved_reports import render, render_json, sample, sample_path, save

HEAP = sample_path("heap")


def test_pprof_has_the_four_standard_types(lab):
    raw = lab.run("go", "tool", "pprof", "-symbolize=none", "-raw", render(lab, "pprof", HEAP),
                  env={"GOCACHE": str(CACHE / "go-cache")}).stdout
    assert ("alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes[dflt]"
            in raw)
    for site in sample("heap")["sites"]:
        assert re.search(" +".join(str(site[key]) for key in FIGURES) + ":", raw)


def test_folded_csv_and_metrics_have_the_figures(lab):
    sites = sample("heap")["sites"]
    assert set(render(lab, "folded", HEAP).read_text().splitlines()) == {
        "main;serve;cache_put;xmalloc 209715200", "main;serve;grow_arena;[mmap] 8388608"}
    with render(lab, "csv", HEAP).open(newline="") as file:
        assert [(row["name"], *(int(row[key]) for key in FIGURES)) for row in csv.DictReader(file)
                ] == [(site["name"], *(site[key] for key in FIGURES)) for site in sites]
    families = text_string_to_metric_families(render(lab, "openmetrics", HEAP).read_text())
    live = {one.labels["function"]: one.value for family in families for one in family.samples
            if one.name == "sonde_heap_live_bytes"}
    assert live == {site["name"]: site["live_bytes"] for site in sites}


def test_merging_adds_all_but_the_peak(lab):
    one, merged = sample("heap"), render_json(lab, HEAP, HEAP)
    check_consistent(merged)
    assert figures(merged, "cache_put") == tuple(2 * n for n in figures(one, "cache_put"))
    assert (merged["peak_bytes"], len(merged["sites"])) == (one["peak_bytes"], len(one["sites"]))


def test_narrowing(lab):
    path = save(lab, lab.report("heap", *EXACT, "--", shapes(), "threads"))
    first = render_json(lab, path, "--thread", "first")
    check_consistent(first)
    assert figures(first, "leak") == (1, 7000, 1, 7000) and first["live_bytes"] == 7000
    focused = render_json(lab, path, "--focus", "trade", "--ignore", "leak")
    assert (focused["allocations"], focused["live_bytes"]) == (80_000, 0)
    assert "No block of these stacks" in lab.sonde("report", path, "--focus", "nothing").stdout
    text = render(lab, "text", path, "--lines", "--tree").read_text()
    assert re.search(r"LINE\n.* heap_shapes.c:\d+ trade\n", text), text
    assert re.search(r"27.3KiB .*heap_shapes.c:\d+ leak", text.partition("SIZE FROM")[2]), text


def test_a_comparison_names_the_site_that_grew(lab):
    def run(count):
        report = lab.report("heap", "--sample", "16K", "--", shapes(), "leak", count, 1000)
        return save(lab, report, f"{count}.json")

    before, after = run(5000), run(20_000)
    changes = json.loads(lab.sonde("report", "--diff", before, after, "--json").stdout)["changes"]
    assert (changes[0]["name"], changes[0]["verdict"]) == ("leak", "larger")
    assert "leak is over" in lab.sonde("report", "--diff", before, after, "--fail-over", 50,
                                       status=1).stderr
    assert re.search(r"^cache_put .* same", lab.sonde("report", "--diff", HEAP, HEAP).stdout, re.M)
