"""D reads the target's global variables by name."""

import pytest

from harness import build

SHOW = ('printf("%d %s %d %d\\n", ``served, copyinstr((uintptr_t)``settings.next->name), '
        'globals`settings.sizes[2], `hidden);')


@pytest.mark.parametrize("flags", ["-g", "-g -static"])
@pytest.mark.parametrize("probe, first", [("pid$target::serve:entry", 41),
                                          ("syscall::write:entry", 42)])
def test_in_the_target_and_in_the_daemon(lab, flags, probe, first):
    target = lab.target(build("globals.c", flags=flags))
    tracer = lab.tracer("-q", "-p", target.pid, "-n", f"{probe} {{ {SHOW} }}")
    target.work()
    target.work()
    assert tracer.interrupt().stdout.split("\n")[:2] == [f"{first} main 3 -7",
                                                         f"{first + 1} main 3 -7"]


def test_begin_and_ticks_read_the_first_target(lab):
    target = lab.target(build("globals.c", flags="-g"))
    script = f"BEGIN {{ {SHOW} }} tick-10ms /``served == 42/ {{ {SHOW} exit(0); }}"
    tracer = lab.tracer("-q", "-p", target.pid, "-n", script)
    target.work()
    assert tracer.finish().stdout.split("\n")[:2] == ["41 main 3 -7", "42 main 3 -7"]


def test_each_process_has_its_own(lab):
    targets = [lab.target(build("globals.c", flags="-g")) for _ in range(2)]
    targets[1].work()
    tracer = lab.tracer("-q", "-p", f"{targets[0].pid},{targets[1].pid}", "-n",
                        'pid$target::serve:entry { printf("%d %d\\n", pid, ``served); }')
    for target in targets:
        target.work()
    assert set(tracer.interrupt().stdout.split("\n")) >= {f"{targets[0].pid} 41",
                                                          f"{targets[1].pid} 42"}


@pytest.mark.parametrize("flags", ["", "-fPIC"], ids=["copied", "in the library"])
def test_a_librarys_variable_with_no_types_in_a_launched_program(lab, flags):
    script = ('pid$target::serve:return { printf("%d %d\\n", *(int *)&libc``optind, '
              '*(long *)&``served); }')
    process = lab.sonde("-q", "-n", script, "-c", build("globals.c", flags=flags), stdin="go\n")
    assert "35 42\n" in process.stdout


def test_go(lab):
    script = 'pid$target::main.settle:entry { printf("%d", ``served); }'
    assert lab.sonde("-q", "-n", script, "-c", build("spread.go")).stdout.strip() == "41"


@pytest.mark.parametrize("flags, clause, cause", [
    ("-g", "trace(``serve)", "not a global variable"),
    ("-g", "trace(libc``served)", "not a global variable"),
    ("-g", "``served = 0", "read-only"),
    ("-g", 'printf("%s", ``settings)', "the member that points to its text"),
    ("", 'printf("%d", ``served)', "*(int *)&``served")])
def test_refusals(lab, flags, clause, cause):
    process = lab.sonde("-x", "errtags", "-n", f"BEGIN {{ {clause}; exit(0); }}", "-c",
                        build("globals.c", flags=flags), status=1)
    assert cause in process.stderr
