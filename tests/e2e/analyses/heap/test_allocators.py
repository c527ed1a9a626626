"""With --sample 0, every way into every allocator is counted once, and agrees with heaptrack."""

import collections
import re
import shutil
import sys

import pytest

from harness import Code, build, source
from heaps import EXACT, MB, check_consistent, check_exact, figures, names, shapes, sites_of

LIBRARIES = {
    "glibc": "",
    "static glibc": "-static",
    "jemalloc": "-l:libjemalloc.so.2",
    "static jemalloc": "-l:libjemalloc_pic.a -lm",
    "tcmalloc": "-l:libtcmalloc_minimal.so.4",
    "mimalloc": "-l:libmimalloc.so.2",
}
every_library = pytest.mark.parametrize("flags", LIBRARIES.values(), ids=LIBRARIES)


def has_traps(report):
    return any("traps" in note for note in report.get("notes", []))


@every_library
def test_every_function_of_c(lab, flags):
    assert not has_traps(check_exact(lab, shapes(flags), "entry-points"))


@pytest.mark.parametrize("flags", ["", "-static"], ids=["shared", "static"])
def test_musl(lab, flags):
    assert not has_traps(check_exact(lab, shapes(flags, "musl-gcc"), "entry-points", "threads"))


@pytest.mark.parametrize("flags", ["", "-static"], ids=["shared", "static"])
def test_calloc_leaves_memset_alone(lab, flags):
    target = lab.target(shapes(flags), "attached", "clearing")
    tracer = lab.attach(target, "heap", *EXACT)
    code = Code(target.pid)
    target.work()
    assert not code.changed()
    assert figures(tracer.report(), "cleared") == (100, 300_000, 0, 0)


def test_calloc_can_be_timed_meanwhile(lab):
    target = lab.target(shapes(), "attached", "clearing")
    heap, timing = lab.attach(target, "heap", *EXACT), lab.attach(target, "time", "libc:calloc")
    target.work()
    assert timing.report()["functions"][0]["calls"] == 100
    target.work()
    report = heap.report()
    assert figures(report, "cleared") == (200, 600_000, 0, 0) and report["lost"] == 0


def test_on_traps(lab):
    for shape in "entry-points", "mappings":
        assert has_traps(check_exact(lab, shapes(), shape, options=["--engine", "trap"]))


@every_library
def test_every_operator_of_cxx(lab, flags):
    report = check_exact(lab, build("heap_operators.cc", flags=f"-g {flags}"))
    assert {site["name"] for site in sites_of(report, "contained")} == {"contained"}
    assert not any(name.startswith("operator new") for name in names(sites_of(report, "array")[0]))


def test_an_exception_hides_no_later_call(lab):
    report = check_exact(lab, build("heap_operators.cc", flags="-g"), "throw")
    assert figures(report, "thrown")[2:] == (50, 50 * 128)


def test_jemalloc_with_a_prefix(lab):
    public = ["malloc", "calloc", "realloc", "free", "posix_memalign", "aligned_alloc", "memalign",
              "valloc", "mallocx", "rallocx", "xallocx", "dallocx", "sdallocx"]
    archive = lab.run("gcc", "-print-file-name=libjemalloc_pic.a").stdout.strip()
    lab.run("objcopy", *(f"--redefine-sym={name}=_rjem_{name}" for name in public), archive,
            "prefixed.a")
    lab.run("gcc", "-O2", "-pthread", f"-I{source('heap_jemalloc.c').parents[1]}", "-o", "prefixed",
            *(f"-D{name}=_rjem_{name}" for name in public), source("heap_jemalloc.c"),
            "prefixed.a", "-lm")
    check_exact(lab, lab.dir / "prefixed")


def test_mimalloc_by_its_own_names(lab):
    report = check_exact(lab, build("heap_mimalloc.c", flags=LIBRARIES["mimalloc"]))
    assert figures(report, "new_heap")[1] < MB


@pytest.mark.parametrize("flags", ["", "-static"], ids=["shared", "static"])
def test_mappings_are_kept_apart(lab, flags):
    report = check_exact(lab, shapes(flags), "mappings")
    sources = {site["name"]: site["source"] for site in report["sites"]}
    assert (sources["trimmed"], sources["pushed_break"], sources["large"]) == (
        "mmap", "brk", "allocator")
    assert 150 * MB <= report["live_bytes"] < 151 * MB and report["live_mapped_bytes"] < 2 * MB


def test_rust(lab):
    report = lab.report("heap", *EXACT, "--", build("heap_boxes.rs", flags="-g"))
    by_name = {site["name"].split("::")[-1]: site for site in report["sites"]}
    assert (by_name["forget_one"]["bytes"], by_name["forget_one"]["live_bytes"]) == (10**6, 10**6)
    assert (by_name["drop_one"]["bytes"], by_name["drop_one"]["live_bytes"]) == (2 * 10**6, 0)


def test_a_containers_insides_do_not_crowd_out_its_user(lab):
    text = lab.sonde("heap", *EXACT, "--", build("heap_boxes.rs", flags="-g")).stdout
    assert re.search(r"old\n    \(\d+ inner frames\)\n    .*\n    .*next  heap_boxes.rs", text)


def test_python_shows_its_own_frames(lab):
    command = "--", sys.executable, source("heap_leaks.py")
    report = lab.report("heap", *EXACT, *command)
    check_consistent(report)
    large = report["sites"][0]
    assert names(large)[:2] == ["keep_large", "main"] and large["frames"][0]["runtime"] == "python"
    assert large["live_allocations"] == 200 and 0 < large["live_bytes"] - 200 * 100_000 < 20_000
    assert figures(report, "churn")[1] > 200 * 50_000 > 10_000 > figures(report, "churn")[3]
    # Small objects show by the arenas that Python maps for them.
    assert figures(report, "keep_small")[3] > 12 * MB
    assert not any("resident" in warning for warning in report["warnings"])
    native = lab.report("heap", "--native", *command)
    assert all("_PyEval_EvalFrameDefault" in names(site) for site in sites_of(native, "keep_large"))


def test_a_programs_own_pool(lab):
    report = check_exact(lab, shapes(), "pool",
                         options=["--alloc", "pool_get@2", "--free", "pool_put@2"])
    assert not sites_of(report, "pool_get")


@pytest.mark.parametrize("arguments, words", [
    (["--alloc", "pool_get"], "add --free"), (["--alloc", "f", "--free", "f"], "cannot both"),
    (["--alloc", "f@7", "--free", "g"], "from 1 to 6"), (["--sample", "-1"], "not a size"),
    (["--sample", "2G"], "the most is 1G")])
def test_bad_options(lab, arguments, words):
    assert words in lab.sonde("heap", *arguments, "--", "true", status=2).stderr


def test_a_pool_that_is_not_there(lab):
    target = lab.target(shapes(), "attached")
    process = lab.sonde("heap", "--alloc", "pool_gte", "--free", "pool_put", "-p", target.pid,
                        status=1)
    assert "pool_get" in process.stderr
    target.work()


def heaptrack(lab, name, *command):
    """How many blocks of each size it saw, and its peak."""
    lab.run("heaptrack", "-o", name, *command)
    (recording,) = lab.dir.glob(f"{name}.*")
    summary = lab.run("heaptrack_print", "-p0", "-a0", "-T0", "-H", "sizes", "-f", recording).stdout
    rows = (line.split() for line in (lab.dir / "sizes").read_text().splitlines())
    peak, unit = re.search(r"peak heap memory consumption: ([\d.]+)(\w)", summary).groups()
    return (collections.Counter({int(size): int(count) for size, count in rows}),
            float(peak) * 1000 ** "BKMG".index(unit))


@pytest.mark.parametrize("command", [
    ["sqlite3", ":memory:", "create table t as select value v, hex(value * value) h from "
     "generate_series(1, 20000); create index i on t(h); select count(distinct h) from t"],
    ["awk", "BEGIN { for (i = 0; i < 30000; i++) a[i] = i \"x\" i; print length(a) }"],
    ["xz", "-T1", "-3", "-k", "-f", "--suffix=.packed", "input"]], ids=lambda command: command[0])
def test_real_programs_agree_with_heaptrack(lab, command):
    (lab.dir / "input").write_text("some text\n" * 10_000)
    # heaptrack counts what the C++ library that it brings along allocates.
    its_own, its_own_peak = heaptrack(lab, "idle", shutil.which("true"))
    sizes, peak = heaptrack(lab, "real", *command)
    sizes -= its_own
    report = lab.report("heap", *EXACT, "--", *command)
    check_consistent(report)
    assert report["allocations"] == pytest.approx(sum(sizes.values()), abs=2)
    assert report["bytes"] == pytest.approx(sum(size * n for size, n in sizes.items()), abs=5000)
    assert report["peak_bytes"] == pytest.approx(peak - its_own_peak, abs=12_000)
