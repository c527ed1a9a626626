"""Inlined frames and lines, in every kind of stack."""

import json
import random
import re
import shlex

import pytest

from harness import SONDE, build, function, source, wait_until

CHAIN = ("weigh", "price", "checkout", "serve_one", "main")


def line_of(mark, program="inlined_frames.cc"):
    lines = source(program).read_text().splitlines()
    (number,) = [i + 1 for i, text in enumerate(lines) if f"@{mark}" in text]
    return number


def shop(flags="-g", cc=None):
    return build("inlined_frames.cc", flags=flags, cc=cc)


def own_frames(owner, file="inlined_frames.cc"):
    return [(frame["name"], frame["line"], frame.get("inlined", False))
            for frame in owner.get("frames", []) if frame.get("file", "").endswith(file)]


def heaviest_in(report, name):
    """The heaviest of the samples that were taken under a function of the machine's."""
    return max((sample for sample in report["samples"] if name in sample["stack"]),
               key=lambda sample: sample["count"])


def profile(lab, program):
    return lab.report("profile", "--hz", 499, "--", program)


@pytest.mark.parametrize("cc, flags", [
    ("g++", "-g"), ("g++", "-gdwarf-4 -flto"), ("clang++", "-g"), ("clang++", "-g -gsplit-dwarf")])
def test_a_profile_has_the_source_s_frames_beside_the_machine_s(lab, cc, flags):
    report = profile(lab, shop(flags, cc))
    sample = heaviest_in(report, "checkout")
    names, lines, inlined = zip(*own_frames(sample))
    assert [re.sub(r"\(\)$|\(unsigned long\)$", "", name) for name in names] == [
        "shop::Scale::weigh", "(anonymous namespace)::price", "checkout", "serve_one", "main"]
    assert list(lines) == [line_of(mark) for mark in CHAIN]
    assert inlined == (True, True, False, True, False)
    assert sample["frames"][0]["file"] == str(source("inlined_frames.cc"))
    assert sample["stack"][:2] == ["checkout", "main"]
    assert sample["stack_locations"][0] == f"inlined_frames.cc:{line_of('checkout')}"
    rows = [json.dumps([one["stack"], one.get("frames")]) for one in report["samples"]]
    assert len(set(rows)) == len(rows), "the addresses of one line share a row"


@pytest.mark.parametrize("flags", ["-ldflags='-s -w'", "-buildmode=pie"])
def test_go_needs_no_dwarf(lab, flags):
    sample = heaviest_in(profile(lab, build("go_inlined.go", flags=flags)), "main.checkout")
    assert own_frames(sample, "go_inlined.go") == [
        (f"main.{name}", line_of(name, "go_inlined.go"), name in ("weigh", "price"))
        for name in ("weigh", "price", "checkout", "main")]
    assert sample["frames"][0]["runtime"] == "go"


def test_a_slow_call_starts_at_the_timed_function(lab):
    report = lab.report("time", "--slower", "1us", "checkout", "--", shop())
    call = function(report, "checkout")["slowest"][0]
    assert call["stack"][:2] == ["checkout", "main"]
    assert own_frames(call)[0][::2] == ("checkout", False)
    assert own_frames(call)[1:] == [("serve_one", line_of("serve_one"), True),
                                    ("main", line_of("main"), False)]
    (lab.dir / "time.json").write_text(json.dumps(report))
    for format_name in "text", "perfetto":
        text = lab.sonde("report", "time.json", "--format", format_name).stdout
        assert re.search(rf"serve_one +inlined_frames.cc:{line_of('serve_one')} \(inlined\)", text)


def test_a_lock_s_stack_starts_outside_the_library_s_inlined_wrappers(lab):
    report = lab.report("locks", "--", shop(), "lock")
    (waiter,) = next(lock for lock in report["locks"] if lock["name"] == "till")["waiters"]
    assert waiter["stack"][0] == "cashier" and waiter["frames"][0]["name"] == "open_till"
    assert own_frames(waiter) == [("open_till", line_of("open_till"), True),
                                  ("cashier", line_of("cashier"), False)]


@pytest.mark.parametrize("options", [[], ["-x", "ustacklines"]])
def test_ustack(lab, options):
    script = "pid$target::checkout:entry { @[ustack(2)] = count(); }"
    output = lab.sonde("-q", *options, "-n", script, "-c", shop()).stdout
    lines = [re.sub(r"\+0x\w+", "+", line.strip()) for line in output.splitlines() if "`" in line]
    inner, outer = (f"inlined_frames.cc:{line_of(mark)}" for mark in ("serve_one", "main"))
    assert lines[1:] == [f"inlined_frames`serve_one ({inner}, inlined at {outer})",
                         "inlined_frames`main+" + (f" ({outer})" if options else "")]


def test_the_viewer_shows_callers_and_source(lab, terminal):
    target = lab.target(shop(), "serve")
    shell = terminal()
    shell.expect(r"^\$$")
    shell.enter(shlex.join(map(str, [SONDE, "top", "--max-overhead", 0, "-p", target.pid,
                                     "checkout"])))
    shell.expect(r"^[ >]checkout +\d")
    shell.keys("s")
    shell.expect(rf"\d% +{line_of('checkout')} +x = price\(x\);")
    shell.keys("s")
    shell.expect(r"\d%  serve_one < main")
    shell.keys("Escape")
    shell.expect(r"^[ >]checkout +\d")
    shell.keys("q")
    shell.expect(r"^\$\n*\Z")
    target.finish()


def test_the_page_has_the_source_from_a_container_that_has_ended(lab):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if lab.run(*unshare, "true", status=None).status != 0:
        pytest.skip("this machine does not let us make namespaces")
    (lab.dir / "jail" / "sonde-source").mkdir(parents=True)
    original = source("inlined_frames.cc")
    lab.copy(original, "jail/sonde-source/inlined_frames.cc")
    lab.copy(shop(["-g", "-static", f"-fdebug-prefix-map={original.parent}=/sonde-source"]),
             "jail/shop")
    target, page = lab.target(*unshare, "--root=jail", "/shop", "serve"), lab.dir / "page.html"
    tracer = lab.tracer("profile", "--format", "html", "-i", "100ms", "-o", page, "-p", target.pid)
    wait_until(lambda: page.exists() and '"checkout"' in page.read_text(), "a sample")
    target.finish()
    tracer.finish()
    assert '"exited":true' in page.read_text() and "x = price(x);" in page.read_text()


def damage(lab, program, seed):
    """A copy in which parts of each debug section are random bytes."""
    table = lab.run("readelf", "-SW", program).stdout
    data, rng = bytearray(program.read_bytes()), random.Random(seed)
    for start, size in re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", table):
        for _ in range(10 ** (seed % 3)):
            data[int(start, 16) + rng.randrange(int(size, 16))] = rng.randrange(256)
    copy = lab.copy(program, f"damaged-{seed}")
    copy.write_bytes(data)
    return copy


@pytest.mark.parametrize("seed", range(3))
def test_damaged_dwarf_costs_only_names(lab, seed):
    # The same bytes must be hit wherever the source tree is.
    folder = source("inlined_frames.cc").parents[1]
    program = shop(["-g", "-fdebug-compilation-dir=.", f"-fdebug-prefix-map={folder}=."], "clang++")
    report = profile(lab, damage(lab, program, seed))
    assert heaviest_in(report, "checkout")["stack"][:2] == ["checkout", "main"]
    assert report["exit_status"] == 0
