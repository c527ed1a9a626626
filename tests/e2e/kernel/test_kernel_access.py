"""What a user is told where the kernel engine cannot be had, and what is left when it is killed."""

import signal
import struct

import pytest

from harness import SONDE, wait_until
from namespaces import forbid

COMMAND = [SONDE, "locks", "--system", "-d", "0.1"]


def check_refusal(process, *words):
    assert process.stdout == ""
    for word in *words, "sonde still traces a process":
        assert word in process.stderr, process


def run_with_btf(guest, path):
    """The mount is private, so the guest stays as it was."""
    return guest.run("unshare", "--mount", "sh", "-c",
                     f'mount --bind {path} /sys/kernel/btf/vmlinux && exec "$@"', "sh", *COMMAND,
                     status=1)


def test_turned_off(lab):
    check_refusal(lab.run(*COMMAND, status=1), "SONDE_NO_KERNEL")


def test_without_privilege_or_btf(guest):
    check_refusal(guest.run(*COMMAND, user=True, status=1), "needs root", "sudo", "CAP_BPF")
    check_refusal(guest.run("setpriv", "--bounding-set=-all", "--inh-caps=-all", *COMMAND,
                            status=1), "container")
    check_refusal(run_with_btf(guest, "/dev/null"), "BTF", "CONFIG_DEBUG_INFO_BTF")


@pytest.mark.parametrize("call", ["bpf", "perf_event_open"])
def test_under_a_filter_that_kills(guest, call):
    check_refusal(guest.run(*forbid(f"kill:{call}"), *COMMAND, status=1), "seccomp", call)


def test_a_kernel_whose_btf_lacks_what_is_needed_is_too_old(guest):
    only_int = struct.pack("<4I", 1, 1 << 24, 4, 32)
    names = b"\0int\0"
    header = struct.pack("<HBB5I", 0xeb9f, 1, 0, 24, 0, len(only_int), len(only_int), len(names))
    (guest.dir / "btf").write_bytes(header + only_int + names)
    check_refusal(run_with_btf(guest, guest.dir / "btf"), "too old", "6.1")


def test_capabilities_are_enough(guest):
    caps = "+bpf,+perfmon"
    process = guest.run("setpriv", "--reuid=65534", f"--inh-caps={caps}", f"--ambient-caps={caps}",
                        guest.copy(SONDE), "-qn", "syscall:::entry { @ = max(7); exit(0); }",
                        "-c", "true")
    assert process.stdout.split() == ["7"]


def test_kill_leaves_nothing_in_the_kernel(guest):
    def objects():
        return guest.shell("for kind in prog map link; do bpftool $kind list; done")

    wait_until(lambda: not objects(), "earlier programs to go")
    tracer = guest.tracer("heap", "--system")
    assert "sonde" in objects()
    tracer.signal(signal.SIGKILL)
    wait_until(lambda: not objects(), "the programs to go")


@pytest.mark.spoils_guest
def test_locked_down(guest):
    guest.shell("echo confidentiality > /sys/kernel/security/lockdown")
    check_refusal(guest.run(*COMMAND, status=1), "locked down", "lockdown=")
