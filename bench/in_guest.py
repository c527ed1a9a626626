"""For the topics that load BPF, which only the guest may do. Its processor is emulated, so only
ratios to a peer in the same guest mean anything."""

import contextlib
import re
from collections.abc import Iterator

from guest.images import NoGuest
from guest.lab import GuestLab
from guest.machine import DEFAULT_KERNEL, Machine


@contextlib.contextmanager
def guest_lab(kernel: str = DEFAULT_KERNEL) -> Iterator[GuestLab]:
    with contextlib.closing(Machine()) as machine:
        try:
            machine.use(kernel)
        except NoGuest as reason:
            raise AssertionError(f"no guest: {reason}") from None
        with contextlib.closing(GuestLab(machine)) as lab:
            yield lab


def peak_memory_mb(guest: GuestLab, pid: int) -> float:
    """The most that a process has had resident, which includes the BPF maps that it has mapped."""
    peak = re.search(r"VmHWM:\s*(\d+)", guest.run("cat", f"/proc/{pid}/status").stdout)
    assert peak
    return int(peak[1]) / 1024
