"""Generated scripts are compiled, or refused by a stated limit. Each shape is large enough that a
cost which grew with its square would run into the limit on processor time."""

import pytest

from harness import SONDE

COUNT = 40_000


def each(pattern, separator=""):
    return separator.join(pattern.format(n, n + 1) for n in range(COUNT))


def run(lab, text, *flags, status=0):
    (lab.dir / "large.d").write_text(text + "BEGIN { exit(0); }")
    # ASan's strstr measures the whole text at each call, which has a quadratic cost of its own.
    options = lab.environment()["ASAN_OPTIONS"] + ":intercept_strstr=0"
    return lab.run("prlimit", "--cpu=30", SONDE, "-qs", "large.d", *flags, status=status,
                   env={"ASAN_OPTIONS": options})


SHAPES = {
    "variables": lambda: f"BEGIN {{ {each('v{0} = {1};')} trace(v{COUNT - 1}); }}",
    "clauses": lambda: "BEGIN { n++; }" * COUNT + "BEGIN { trace(n); }",
    "predicates": lambda: each("BEGIN /!v{0}/ {{ v{0} = 1; n++; }}") + "BEGIN { trace(n); }",
    "inlines": lambda: "inline int a0 = 0;" + each("inline int a{1} = a{0} + 1;")
    + f"BEGIN {{ trace(a{COUNT}); }}",
    "unused arms": lambda: f"BEGIN {{ {each('0 ? v{0} = unknown : n++;')} trace(n); }}",
    "comments": lambda: "#pragma D option quiet " + "/**/" * 20 * COUNT
    + f"\nBEGIN {{ trace({COUNT}); }}",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_script_runs(lab, shape):
    assert run(lab, SHAPES[shape]()).stdout == f"{COUNT}\n"


def test_a_probe_with_more_clauses_than_the_least_room_for_probes_fires(lab):
    (lab.dir / "large.d").write_text("syscall:::{0;}" * 1000 + "syscall::exit_group: { trace(7); }")
    assert lab.sonde("-qs", "large.d", "-c", "true").stdout == "7\n"


def test_repeated_descriptions_and_arguments(lab):
    run(lab, ",".join(["syscall:::entry"] * COUNT) + "{" + "args[0];" * COUNT + "}", "-e")


REFUSED = {
    "nested more than 1000 deep": lambda: "BEGIN { x = " + "1 + " * COUNT + "1; }",
    "100 pointers and dimensions": lambda: "int x" + "[1]" * COUNT + ";",
    "over 64 MB to compile": lambda: "BEGIN { x = " + "1+" * 1_000_000 + "1; }",
    "5 million steps": lambda: "struct s {" + "union {" * 40 + "int a;" + "},,;" * 40
    + "} v; BEGIN { v.b; }",
    "20000 different probe descriptions": lambda: each("syscall::call{0}:", ",") + "{}",
    "4 million times": lambda: "syscall:::{}" * COUNT,
    "1,000 rates": lambda: ",".join(f"tick-{n}s" for n in range(1, 1002)) + "{}",
    "records over the limit": lambda: "inline int twice[int n] = n + n; BEGIN {"
    + "twice[" * 13 + '((void)tracemem("text", 4096, 4), 1)' + "]" * 13 + "}",
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_script_past_a_limit_is_refused(lab, words):
    assert words in run(lab, REFUSED[words](), status=1).stderr
