"""Downloads Debian's kernels, without installing them, and makes what they boot from."""

import fcntl
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sonde", "kernels")
BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p")
HERE = Path(__file__).parent


class NoGuest(Exception):
    """This machine cannot have a guest."""


def program(name):
    path = shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin")
    if not path:
        raise NoGuest(f"{name} is not installed")
    return path


def tool(name, *arguments, **options):
    done = subprocess.run([program(name), *arguments], capture_output=True, **options)
    if done.returncode:
        raise NoGuest(f"{name} failed: {done.stderr.decode().strip()}")
    return done.stdout


def _newest_package(version):
    listing = tool("apt-cache", "pkgnames", f"linux-image-{version}.").decode()
    names = re.findall(r"^linux-image-[\d.]+(?:-\d+|\+deb\d+)-amd64$", listing, re.MULTILINE)
    if not names:
        raise NoGuest(f"apt knows no package of Linux {version}; run apt-get update")
    return max(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def _download(version, home):
    """The folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch, tree = Path(name), Path(name, "tree")
        tool("apt-get", "download", _newest_package(version), cwd=scratch)
        tool("dpkg-deb", "-x", next(scratch.glob("*.deb")), tree)
        (image,) = tree.glob("boot/vmlinuz-*")
        tool("busybox", "depmod", "-b", tree, image.name.removeprefix("vmlinuz-"))
        image.rename(tree / "vmlinuz")
        tree.rename(home)


def kernel(version):
    """The folder that has vmlinuz and lib/modules."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{version}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / version).exists():
            _download(version, CACHE / version)
    return CACHE / version


def _boot_modules(folder):
    """Their files, in the order of loading."""
    files = []
    for line in (folder / "modules.dep").read_text().splitlines():
        chain = line.replace(":", "").split()
        if Path(chain[0]).name.partition(".")[0] in BOOT_MODULES:
            files += reversed(chain)
    return [folder / file for file in dict.fromkeys(files)]


def initramfs(home, settings):
    """An archive whose init gets the settings as shell variables."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for folder in "bin", "modules":
            (root / folder).mkdir()
        shutil.copy(program("busybox"), root / "bin")
        shutil.copy(HERE / "init", root)
        (root / "settings").write_text(settings)
        for index, file in enumerate(_boot_modules(next(home.glob("lib/modules/*")))):
            data = file.read_bytes()
            (root / f"modules/{index:02}.ko").write_bytes(
                lzma.decompress(data) if file.suffix == ".xz" else data)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        return tool("busybox", "cpio", "-o", "-H", "newc", cwd=root, input=names.encode())


def make_disk(path):
    """Its tables are written here, so that the guest does no disk I/O of its own."""
    path.unlink(missing_ok=True)
    tool("mkfs.ext4", "-q", "-b", "4096", "-N", "16384", "-E",
         "lazy_itable_init=0,lazy_journal_init=0", path, "1G")
