"""Probes on every line and inlined copy of random programs: in the middle of functions, with flags
and all registers live, and often several to an instruction."""

import pytest

from random_source import Source


def trace_everything(lab, seed, cc, level):
    """Returns each row with the count that the source gives."""
    program, path = Source(seed), lab.dir / "random.c"
    path.write_text(program.text)
    lab.run("gcc", "-DCOUNT", path, "-o", "counting")
    lab.run(cc, "-g", level, path, "-o", "plain")
    result, *lines = lab.run("./counting").stdout.splitlines()
    ran = dict(map(int, line.split()) for line in lines)
    wanted = {name: ran[line] for name, line in program.functions.items()}
    wanted |= {f"plain:random.c:{line}": ran[line] for line in program.statements}
    ranges = [f"plain:random.c:{first}-{first + 4}" for first in program.statements[::3]]
    process, report = lab.traced("time", *wanted, *ranges, "--", "./plain")
    assert process.stdout.split() == result.split()
    return [(row, wanted[row["name"]]) for row in report["functions"] if row["name"] in wanted]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_unoptimised_counts_are_the_source_s(lab, cc):
    rows = trace_everything(lab, 1, cc, "-O0")
    assert len(rows) > 40
    assert [(row["name"], row["calls"], ran) for row, ran in rows
            if row["calls"] != ran or row.get("approximate")] == []


@pytest.mark.parametrize("seed, cc, level", [
    (1, "gcc", "-O2"), (1, "gcc", "-Os"), (1, "clang", "-O2"),
    (8, "gcc", "-O2"), (9, "clang", "-O2"), (10, "clang", "-O2")])
def test_optimised_counts_are_right_or_marked(lab, seed, cc, level):
    """In all but the first program, the compilers delete some work and collapse some loops."""
    rows = trace_everything(lab, seed, cc, level)
    sure = [(row, ran) for row, ran in rows if not row.get("approximate")]
    assert len(sure) > len(rows) // 2 and not all(row.get("at_least") for row, _ in sure)
    assert [(row["name"], row["calls"], ran) for row, ran in sure
            if row["calls"] > ran or (row["calls"] < ran and not row.get("at_least"))] == []


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 22))
@pytest.mark.parametrize("cc, level", [("gcc", "-O3"), ("gcc", "-Os"), ("clang", "-O3")])
def test_results_are_undisturbed(lab, seed, cc, level):
    assert trace_everything(lab, seed, cc, level)
