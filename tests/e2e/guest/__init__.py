"""Real Debian kernels under QEMU. Only there may a test load BPF or change a sysctl.

A test asks for the `guest` fixture, which is a Lab whose processes run as root in the guest:

    def test_calls(guest):
        work = build("kernel_work.c")                     # compiled outside
        report = guest.report("time", "kernel:__do_sys_getppid", "--", work, "getppid", 100)
        guest.shell("echo 1 > /proc/sys/vm/drop_caches")

The guest sees this machine's files read-only, and has no network but its loopback. It can write to
the lab's folder, which both sides see, to guest.memory, and to guest.disk, which is on ext4. Pids
are the guest's, so look at them with guest.shell and not in this machine's /proc.

Tests get Linux 6.1, or the version in SONDE_GUEST_KERNEL, unless they are marked
`kernel("6.12")`. The guest has two processors, or as many as `processors(4)` says. A test that
changes the kernel for good is marked `spoils_guest`.

`python3 -m guest COMMAND`, with tests/e2e on PYTHONPATH, runs one command there. If SONDE_GUEST
names a folder, the guest is kept there between runs, which take turns.
"""
