"""Solaris's names of system calls, on both engines."""

import pytest

from harness import build

SCRIPT = r"""
    int refused;
    syscall::open:entry, syscall::open64:entry { self->path = arg0; self->flags = arg1; }
    syscall::open:return, syscall::open64:return /errno && copyinstr(self->path) == "/no/opened"/ {
        printf("%s %d\n", probefunc, self->flags); }
    syscall::stat64:entry, syscall::xstat:entry { self->stat = args[0]; }
    syscall::stat64:return /errno/ { printf("stat %s\n", copyinstr(self->stat)); }
    syscall::lstat64:entry { printf("lstat %s\n", copyinstr(arg0)); }
    syscall::fstat64:entry, syscall::lstat64:entry /arg0 == 777/ { printf("fstat\n"); }
    syscall::*fork*:entry { forks++; }
    syscall::*fork*:return /arg0 > 0/ { parents++; }
    syscall::fork*:return /arg0 == 0/ { children++; }
    syscall::rexit:entry /pid == $target/ {
        printf("%d %d\n", forks - parents == refused, parents); }
    syscall::forksys:return /errno/ { refused++; }
    END { printf("%d\n", children); }"""
SEEN = ["openat 1", "open 2", "stat /no/followed", "lstat /no/link", "fstat", "1 3", "3"]


def trace(lab, script, *flags):
    process = lab.sonde(*flags, "--follow", "-qn", script, "-c", build("d_stand_ins.c"))
    assert "error" not in process.stderr
    return process.stdout.strip().splitlines()


@pytest.mark.parametrize("way", ["stops", "jumps"])
def test_under_ptrace(lab, way):
    assert trace(lab, SCRIPT, "-x", f"syscalls={way}") == SEEN


def test_in_the_kernel(guest):
    assert trace(guest, SCRIPT, "-x", "engine=kernel") == SEEN


@pytest.mark.parametrize("probes", ["syscall::openat:entry", "syscall::open*:entry"])
def test_no_call_is_counted_twice(lab, probes):
    count = "{ @ = count(); }"
    assert trace(lab, f"syscall::open64:entry {count} {probes} {count}") == trace(lab,
                                                                                  probes + count)


def test_a_clause_that_has_every_call_keeps_their_arguments(lab):
    assert trace(lab, """syscall:::entry, syscall::open64:entry /probefunc == "openat"/ {
        @ = max((int)arg0 == AT_FDCWD); }""")[0].strip() == "1"
