"""Boots the guest, and talks to the server in it. It is emulated, so it needs no KVM."""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from guest import images
from harness import ROOT, lasting_children, wait_until

DEFAULT_KERNEL = os.environ.get("SONDE_GUEST_KERNEL", "6.1")
PATIENCE_S = 300
PR_SET_PDEATHSIG = 1


def _share(tag, path, writable=False):
    return ["-virtfs", f"local,path={str(path).replace(',', ',,')},mount_tag={tag},"
            f"security_model=none,multidevs=remap,readonly={'off' if writable else 'on'}"]


def _die_with_parent():
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Machine:
    """The one guest. `use` boots it if it is not running that kernel already."""

    def __init__(self):
        self._is_kept = "SONDE_GUEST" in os.environ
        self._home = Path(os.environ.get("SONDE_GUEST") or tempfile.mkdtemp(prefix="sonde-guest-"))
        self.labs = self._home / "labs"
        self.labs.mkdir(parents=True, exist_ok=True)
        self._home.chmod(0o755)
        self._turn = open(self._home / "turn", "w")
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._socket = self._qemu = None
        self._unread = b""
        self._replies = {}
        self.statuses = {}

    def use(self, version=DEFAULT_KERNEL, processors=2):
        shape = version if processors == 2 else f"{version} on {processors}"
        if not self._socket and self._connect():
            try:
                self.ask("reset", patience_s=60, forgets_files=True)
            except (AssertionError, OSError):
                self.power_off()
        if self._socket and (self._home / "version").read_text() != shape:
            self.power_off()
        if not self._socket:
            (self._home / "version").write_text(shape)
            self._boot(version, processors)
        self.version = version

    def _connect(self):
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(self._home / "port")) == 0:
            self._socket, self._unread = connection, b""
        else:
            connection.close()
        return self._socket

    def _boot(self, version, processors):
        kernel = images.kernel(version)
        shutil.copy(ROOT / "tests/e2e/guest/server.py", self.labs)
        settings = (f"LABS={shlex.quote(str(self.labs))}\n"
                    f"SERVER={shlex.quote(str(self.labs / 'server.py'))}\n")
        (self._home / "initramfs").write_bytes(images.initramfs(kernel, settings))
        images.make_disk(self._home / "disk")
        with open(self._home / "qemu.log", "w") as log:
            self._qemu = subprocess.Popen(
                [images.program("qemu-system-x86_64"), "-nodefaults", "-no-reboot",
                 "-display", "none", "-nic", "none", "-m", "3G", "-smp", str(processors),
                 # With a thread for each processor, QEMU 7.2 can go on running code that the other
                 # has just patched. A kernel that changes its probes then hangs on a stale int3.
                 "-accel", "tcg,thread=single",
                 # A kernel that knows of a hypervisor takes spinlocks by a path with no tracepoint.
                 "-cpu", "max,hypervisor=off,la57=off",
                 "-kernel", kernel / "vmlinuz", "-initrd", "initramfs", "-append",
                 "console=ttyS0 quiet panic=-1 oops=panic tsc=reliable no_timer_check "
                 "softlockup_panic=1 watchdog_thresh=30",
                 "-serial", "file:console", "-device", "virtio-serial-pci",
                 "-chardev", "socket,id=port,path=port,server=on,wait=off",
                 "-device", "virtserialport,chardev=port",
                 "-drive", "file=disk,format=raw,if=virtio,cache=unsafe",
                 *_share("root", "/"), *_share("modules", kernel / "lib/modules"),
                 *_share("labs", self.labs, writable=True)],
                cwd=self._home, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                start_new_session=True, preexec_fn=None if self._is_kept else _die_with_parent)
        lasting_children.add(self._qemu.pid)
        wait_until(lambda: self._connect() or self._qemu.poll() is not None, "QEMU to start")
        assert self._socket, self._obituary("did not start")
        self.ask("reset", forgets_files=False)

    def _obituary(self, what):
        logs = [self._home / "qemu.log", self._home / "console"]
        text = "".join(path.read_text(errors="replace") for path in logs if path.exists())
        self.power_off()
        return f"the guest {what}; its console ends:\n{text[-6000:]}"

    def listen(self, timeout_s):
        """Takes in what the server has said, after waiting that long for it to say something."""
        assert self._socket, "the guest is off"
        if not select.select([self._socket], [], [], timeout_s)[0]:
            return
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionResetError:
            data = b""
        assert data, self._obituary("has stopped")
        *lines, self._unread = (self._unread + data).split(b"\n")
        for message in (json.loads(line) for line in lines if line.startswith(b"{")):
            if "ended" in message:
                self.statuses[message["ended"]] = message["status"]
            elif "id" in message:
                self._replies[message["id"]] = message

    def ask(self, name, patience_s=PATIENCE_S, **arguments):
        """Calls that function of server.py."""
        number, deadline = time.monotonic_ns(), time.monotonic() + patience_s
        assert self._socket, "the guest is off"
        request = json.dumps([number, name, arguments], default=str)
        with contextlib.suppress(ConnectionError):  # Listening then tells why the guest has gone.
            self._socket.sendall(request.encode() + b"\n")
        while number not in self._replies:
            assert time.monotonic() < deadline, self._obituary("does not answer")
            self.listen(1)
        reply = self._replies.pop(number)
        assert "error" not in reply, f"{name} failed in the guest: {reply['error']}"
        return reply["result"]

    def reset(self):
        if self._socket:
            self.ask("reset", forgets_files=False)
        self.statuses.clear()

    def power_off(self):
        if self._socket:
            credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            try:
                os.kill(struct.unpack("3i", credentials)[0], signal.SIGKILL)
            except ProcessLookupError:
                pass
            self._socket.close()
        if self._qemu:
            self._qemu.wait()
            lasting_children.discard(self._qemu.pid)
        (self._home / "port").unlink(missing_ok=True)
        self._socket = self._qemu = None

    def close(self):
        if not self._is_kept:
            self.power_off()
            shutil.rmtree(self._home)
        elif self._socket:
            self._socket.close()
        self._turn.close()
