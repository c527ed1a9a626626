"""Runs one command as root in the guest, in this folder, and passes on its output and status."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

from guest.lab import GuestLab
from guest.machine import DEFAULT_KERNEL, Machine

TIMED_OUT = 124


def relay(process, timeout_s):
    deadline = time.monotonic() + timeout_s
    shown = {"stdout": 0, "stderr": 0}
    while True:
        ended = process.ended(0.1)
        for stream in shown:
            text = getattr(process, stream)
            print(text[shown[stream]:], end="", flush=True, file=getattr(sys, stream))
            shown[stream] = len(text)
        if ended:
            return process.status if process.status >= 0 else 128 - process.status
        if time.monotonic() > deadline:
            print(f"guest: timed out after {timeout_s:g} s", file=sys.stderr)
            return TIMED_OUT


def main():
    parser = argparse.ArgumentParser(prog="guest", description=__doc__)
    parser.add_argument("--kernel", default=DEFAULT_KERNEL, help="6.1 or 6.12")
    parser.add_argument("--timeout", default=60, type=float, metavar="SECONDS")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    with contextlib.closing(Machine()) as machine:
        machine.use(arguments.kernel)
        with contextlib.closing(GuestLab(machine)) as lab:
            process = lab.start(*arguments.command, cwd=Path.cwd(), env={"DISK": str(lab.disk)})
            process.close_input()
            return relay(process, arguments.timeout)


sys.exit(main())
