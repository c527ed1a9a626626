"""Runs a shell script as root on an emulated Debian kernel, for tests that must change a sysctl.

The guest has only busybox and the programs that it is given, and no network. It needs no KVM.
"""

import fcntl
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import CACHE

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t proc proc /proc && mount -t devtmpfs dev /dev && mount -t tmpfs -o mode=1777 tmp /tmp
cd /tmp && sh /script > /dev/ttyS1 2>&1
reboot -f
"""


def tool(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def fetch_kernel(image):
    depends = tool("apt-cache", "depends", "linux-image-cloud-amd64", text=True)
    (package,) = re.findall(r"Depends: (linux-image-\S+)", depends)
    with tempfile.TemporaryDirectory(dir=image.parent) as name:
        scratch = Path(name)
        tool("apt-get", "download", package, cwd=scratch)
        tool("dpkg-deb", "-x", next(scratch.glob("*.deb")), scratch)
        next(scratch.glob("boot/vmlinuz-*")).rename(image)


def kernel():
    """Debian's current kernel. It is downloaded, not installed, the first time."""
    image = CACHE / "vmlinuz"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "vmlinuz.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            try:
                fetch_kernel(image)
            except (OSError, ValueError, subprocess.CalledProcessError) as error:
                pytest.skip(f"cannot download a Debian kernel: {error}")
    return image


def install(root, source, path):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, root / path)


def pack(root, script, programs):
    install(root, shutil.which("busybox"), "bin/busybox")
    for program in programs:
        install(root, program, f"usr/bin/{Path(program).name}")
        for library in re.findall(r"(/\S+) \(0x", tool("ldd", program, text=True)):
            install(root, library, library.lstrip("/"))
    for folder in "proc", "dev", "tmp":
        (root / folder).mkdir()
    (root / "script").write_text(script)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    return tool("busybox", "cpio", "-o", "-H", "newc", cwd=root, input=names.encode())


def run(lab, script, programs):
    """Boots once, with the programs on the PATH, and returns all that the script printed."""
    (lab.dir / "initramfs").write_bytes(pack(lab.dir / "root", script, programs))
    console = lab.run(
        "qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none",
        "-accel", "tcg", "-cpu", "max,la57=off", "-m", "1G", "-kernel", kernel(),
        "-initrd", "initramfs", "-append", "console=ttyS0 quiet panic=-1 no_timer_check",
        "-serial", "stdio", "-serial", "file:output", timeout_s=600).stdout
    output = (lab.dir / "output").read_text()
    assert output, f"the guest printed nothing; its console has:\n{console}"
    return output
