"""What the tests of `sonde heap` share: its program, and sums over a report's sites."""

from harness import build

FIGURES = "allocations", "bytes", "live_allocations", "live_bytes"
EXACT = "--sample", "0"
MB = 1 << 20


def shapes(flags="", cc=None):
    return build("heap_shapes.c", flags=f"-g {flags}", cc=cc)


def names(site):
    """Those of its frames, as the programmer sees them."""
    return [frame["name"] for frame in site["frames"]] if "frames" in site else site["stack"]


def sites_of(report, name):
    return [site for site in report["sites"] if name in names(site)]


def figures(report, name):
    """FIGURES, summed over the sites that have such a frame."""
    return tuple(sum(site[key] for site in sites_of(report, name)) for key in FIGURES)


def expected(process):
    """What the program says that it did: {name: FIGURES}."""
    lines = [line.split() for line in process.stdout.splitlines()]
    assert lines
    return {name: tuple(map(int, numbers)) for name, *numbers in lines}


def check_consistent(report):
    """What holds for every report that lost nothing."""
    assert (report["version"], report["kind"], report["lost"]) == (1, "heap", 0)
    blocks = [site for site in report["sites"] if site["source"] == "allocator"]
    for key in FIGURES:
        assert report[key] == sum(site[key] for site in blocks)
        for site in report["sites"]:
            assert site[key] == sum(thread[key] for thread in site["threads"])
    assert report["live_mapped_bytes"] + report["live_bytes"] == sum(
        site["live_bytes"] for site in report["sites"])
    assert report["allocations"] == sum(size["allocations"] for size in report.get("sizes", []))
    for site in report["sites"]:
        ages = site.get("live_bytes_by_age", [])
        assert site["live_bytes"] == sum(age["count"] for age in ages), site


def check_exact(lab, *command, options=()):
    """Runs a program that says what it allocates, and requires the report to agree."""
    process, report = lab.traced("heap", *EXACT, *options, "--", *command)
    check_consistent(report)
    truth = expected(process)
    for name in truth:
        assert figures(report, name) == truth[name], (name, figures(report, name), truth[name])
    # What an allocator makes resident for itself depends on the system's huge pages.
    assert all("resident" in warning for warning in report["warnings"]), report["warnings"]
    return report
