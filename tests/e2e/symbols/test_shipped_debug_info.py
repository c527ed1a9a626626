"""Debug information is read in each form in which it is shipped, and damage costs only names."""

import os
import random

import pytest

from harness import PROGRAMS, Code, build, counts, function, source

ARGUMENTS = [("colour", "GREEN"), ("count", 41), ("label", '"kettle"')]
PARTS = ["shipped", "shipped_other"]


def compile_here(lab, cc, *flags):
    lab.run(cc, "-O2", "-g", f"-I{PROGRAMS}", *flags, "-c", *(source(f"{p}.c") for p in PARTS))
    lab.run("gcc", "-o", "shop", *(f"{part}.o" for part in PARTS))


def pack(lab, tool="llvm-dwp"):
    lab.run(tool, "-o", "shop.dwp", *(f"{part}.dwo" for part in PARTS))
    for part in PARTS:
        (lab.dir / f"{part}.dwo").unlink()


def slow_call(lab, program="./shop"):
    entry = function(lab.report("time", "--slower", "1ms", "settle", "--", program), "settle")
    assert entry["calls"] == 1
    return entry["slowest"][0]


def arguments(call):
    return [(argument["name"], argument["value"]) for argument in call["args"]]


def check_understood(lab, program="./shop"):
    call = slow_call(lab, program)
    assert arguments(call) == ARGUMENTS
    assert call["stack_locations"][1].endswith("shipped.c:8")


@pytest.mark.parametrize("cc, version, tool", [
    ("gcc", 4, "dwp"), ("gcc", 5, None), ("clang", 4, "llvm-dwp"), ("clang", 5, "llvm-dwp")])
def test_split_units_alone_and_in_a_package(lab, cc, version, tool):
    compile_here(lab, cc, f"-gdwarf-{version}", "-gsplit-dwarf")
    check_understood(lab)
    if tool:
        pack(lab, tool)
        check_understood(lab)


def test_split_units_with_type_units_that_moved_with_the_program(lab):
    compile_here(lab, "gcc", "-gsplit-dwarf", "-fdebug-types-section")
    (lab.dir / "moved").mkdir()
    for name in "shop", "shipped.dwo", "shipped_other.dwo":
        (lab.dir / name).rename(lab.dir / "moved" / name)
    check_understood(lab, "moved/shop")


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_a_compressed_debug_file(lab, method):
    compile_here(lab, "gcc")
    lab.run("objcopy", "--only-keep-debug", f"--compress-debug-sections={method}", "shop", "debug")
    lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=debug", "shop")
    check_understood(lab)


def test_a_compressed_package(lab):
    compile_here(lab, "clang", "-gsplit-dwarf")
    pack(lab)
    for name in "shop", "shop.dwp":
        lab.run("objcopy", "--compress-debug-sections=zstd", name)
    check_understood(lab)


@pytest.mark.parametrize("flags", [[], ["--dwarf-5"]])
def test_what_dwz_has_moved_to_a_shared_file(lab, flags):
    compile_here(lab, "gcc")
    lab.copy(lab.dir / "shop", "other")
    lab.run("dwz", *flags, "-m", "shared.debug", "shop", "other")
    lab.run("objcopy", "--compress-debug-sections=zstd", "shared.debug")
    check_understood(lab)
    (lab.dir / "shared.debug").unlink()
    os.mkfifo(lab.dir / "shared.debug")
    assert arguments(slow_call(lab)) != ARGUMENTS


def test_the_shared_file_is_downloaded_with_the_debug_file(lab):
    compile_here(lab, "gcc")
    lab.copy(lab.dir / "shop", "other")
    lab.run("dwz", "-m", "shared.debug", "shop", "other")
    for name in "shop", "shared.debug":
        build_id = lab.run("readelf", "-n", name).stdout.partition("Build ID:")[2].split()[0]
        (lab.dir / "server" / "buildid" / build_id).mkdir(parents=True)
        lab.copy(lab.dir / name, f"server/buildid/{build_id}/debuginfo")
    (lab.dir / "shared.debug").unlink()
    lab.run("strip", "shop")
    env = {"DEBUGINFOD_URLS": f"file://{lab.dir}/server",
           "DEBUGINFOD_CACHE_PATH": str(lab.dir / "cache")}
    lab.sonde("list", "shop", "settle", env=env)
    report = lab.report("time", "--slower", "1ms", "shop:settle", "--", "./shop", env=env)
    assert arguments(function(report, "settle")["slowest"][0]) == ARGUMENTS


def test_a_split_file_of_another_build_or_a_fifo_is_not_used(lab):
    compile_here(lab, "clang", "-gsplit-dwarf")
    (lab.dir / "shipped.dwo").replace(lab.dir / "shipped_other.dwo")
    os.mkfifo(lab.dir / "shipped.dwo")
    call = slow_call(lab)
    assert arguments(call) != ARGUMENTS and call["stack_locations"][1].endswith("shipped.c:8")


def test_a_damaged_package_costs_only_names(lab):
    compile_here(lab, "clang", "-gsplit-dwarf")
    pack(lab)
    whole = (lab.dir / "shop.dwp").read_bytes()
    for seed in range(4):
        damaged, chance = bytearray(whole), random.Random(seed)
        for _ in range(20):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (lab.dir / "shop.dwp").write_bytes(damaged)
        assert slow_call(lab)["duration_ns"] > 1_000_000


def test_mini_debug_info_names_what_dynsym_lacks(lab):
    compile_here(lab, "gcc")
    lab.run("objcopy", "--only-keep-debug", "shop", "names")
    lab.run("objcopy", "--strip-all", "--keep-symbol=rest", "names")
    lab.run("xz", "names")
    lab.run("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=names.xz", "shop", "mini")
    assert counts(lab.report("time", "rest", "--", "./mini"), "rest") == (1, 1)
    (lab.dir / "cut.xz").write_bytes((lab.dir / "names.xz").read_bytes()[:-40])
    lab.run("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=cut.xz", "shop", "cut")
    assert "is stripped" in lab.sonde("list", "cut", "rest", status=None).stderr


@pytest.mark.parametrize("way", ["anonymous", "memfd"])
@pytest.mark.parametrize("flags", ["", "-no-pie -Wl,-z,noseparate-code"])
def test_code_that_was_moved_for_huge_pages(lab, way, flags):
    target = lab.target(build("moved_code.c", flags=flags), way)
    code = Code(target.pid)
    report = lab.trace_work(target, "time", "serve")
    assert counts(report, "serve") == (100, 100)
    assert function(report, "serve")["object"] == "moved_code"
    assert not code.changed()
    target.work()
    target.finish()


def test_code_that_is_moved_during_the_trace(lab):
    program = build("moved_code.c")
    assert counts(lab.report("time", "serve", "--", program, "anonymous", "once"),
                  "serve") == (100, 100)
    assert "main;burn" in lab.sonde("profile", "--format", "folded", "--", program, "anonymous",
                                    "burn").stdout
