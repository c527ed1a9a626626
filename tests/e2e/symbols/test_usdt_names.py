"""A static probe reads its own source file's variable, or none, when several share a name."""

import pytest

FILE = """
#include <sys/sdt.h>
{storage} long count = {start};
{storage} __thread long mine = {start} + 1;
void add_{name}(void) {{ count++; mine++; }}
__attribute__((noinline)) {linkage} void tell_{name}(void)
{{
    DTRACE_PROBE2(shop, {name}, count, mine);
}}
void run_{name}(void) {{ add_{name}(); tell_{name}(); }}
"""
BORROWER = """
#include <sys/sdt.h>
extern long count;
void run_figs(void) { DTRACE_PROBE2(shop, figs, count, count); }
"""
MAIN = """
void run_apples(void), run_pears(void), run_plums(void), run_figs(void);
int main(void) { run_apples(); run_pears(); run_plums(); run_figs(); }
"""
RIGHT = {"apples 101 102", "pears 201 202", "plums 301 302", "figs 301 301"}


def write_files(lab, linkage):
    for name, storage, start in ("apples", "static", 100), ("pears", "static", 200), (
            "plums", "", 300):
        (lab.dir / f"{name}.c").write_text(
            FILE.format(name=name, storage=storage, start=start, linkage=linkage))
    (lab.dir / "figs.c").write_text(BORROWER)
    (lab.dir / "main.c").write_text(MAIN)


def trace(lab, *options):
    process = lab.sonde("-q", *options, "-n",
                        'shop$target::: { printf("%s %d %d\\n", probename, arg0, arg1); }',
                        "-c", "./shop")
    lines = set(process.stdout.splitlines()) - {""}
    assert lines <= RIGHT
    assert lines == RIGHT or "error" in process.stderr
    return {line.split()[0] for line in lines}


@pytest.mark.parametrize("flags, linkage, read", [
    ("-g", "", "apples pears plums figs"),
    ("-g -gdwarf-4 -no-pie -fno-pie", "", "apples pears plums figs"),
    ("-g -fvisibility=hidden", "", "apples pears plums"),
    ("-g -flto", "", "apples pears plums figs"),
    ("", "static", "apples pears"),
    ("", "", ""),
])
def test_namesakes(lab, flags, linkage, read):
    write_files(lab, linkage)
    lab.run("gcc", "-O2", *flags.split(), "main.c", "apples.c", "plums.c", "pears.c", "figs.c",
            "-o", "shop")
    assert trace(lab) >= set(read.split())


def test_a_stripped_library_that_exports_a_namesake(lab):
    write_files(lab, "")
    lab.run("gcc", "-O2", "-s", "-shared", "-fPIC", "apples.c", "plums.c", "pears.c", "figs.c",
            "-o", "libshop.so")
    lab.run("gcc", "main.c", lab.dir / "libshop.so", "-o", "shop")
    assert trace(lab, "-Z") >= {"plums", "figs"}


def test_operands_in_the_syntax_of_intel(lab):
    """The constant is written as a bare number, which is an address in the other syntax."""
    (lab.dir / "main.c").write_text("""
        #include <sys/sdt.h>
        int main(void) { DTRACE_PROBE1(shop, sum, 0x400000); }""")
    lab.run("gcc", "-O2", "-masm=intel", "-no-pie", "main.c", "-o", "shop")
    process = lab.sonde("-q", "-n", 'shop$target::: { printf("%x", arg0); }', "-c", "./shop")
    assert process.stdout.strip() in ("", "400000")
