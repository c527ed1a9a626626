"""tools/packages, which `make test` runs, leaves no server enabled for the next boot."""

import os

import pytest

from harness import ROOT

# What Debian's maintainer scripts do for a server, under DPKG_ROOT.
APT_GET = """#!/bin/sh
case "$*" in *install*) ;; *) exit 0 ;; esac
ln -s /lib/systemd/system/new.service "$DPKG_ROOT/etc/systemd/system/multi-user.target.wants"
ln -s ../init.d/new "$DPKG_ROOT/etc/rc2.d/S01new"
"$DPKG_ROOT/usr/sbin/policy-rc.d" || echo "not started"
exit "$APT_STATUS"
"""


@pytest.mark.parametrize("apt_status", [0, 100], ids=["installed", "failed-halfway"])
@pytest.mark.parametrize("earlier", [[], ["old"]], ids=["first-server", "beside-another"])
def test_only_the_servers_that_were_installed_are_disabled(lab, apt_status, earlier):
    wants, runlevel = lab.dir / "etc/systemd/system/multi-user.target.wants", lab.dir / "etc/rc2.d"
    for folder in wants, runlevel, lab.dir / "usr/sbin", lab.dir / "bin":
        folder.mkdir(parents=True)
    for name in earlier:
        (wants / f"{name}.service").symlink_to(f"/lib/systemd/system/{name}.service")
        (runlevel / f"S01{name}").symlink_to(f"../init.d/{name}")
    for name, text in [("apt-get", APT_GET), ("sudo", '#!/bin/sh\nexec "$@"'),
                       ("update-rc.d", '#!/bin/sh\necho "update-rc.d $*"')]:
        (lab.dir / "bin" / name).write_text(text)
        (lab.dir / "bin" / name).chmod(0o755)
    (lab.dir / "packages.txt").write_text("test new no-such-command\n")
    process = lab.run(lab.copy(ROOT / "tools" / "packages"), "install", "test", status=apt_status,
                      env={"PATH": f"{lab.dir}/bin:{os.environ['PATH']}", "DPKG_ROOT": str(lab.dir),
                           "APT_STATUS": str(apt_status)})
    assert process.stdout.splitlines()[1:] == ["not started", "update-rc.d new disable"]
    assert [link.stem for link in wants.iterdir()] == earlier
    assert not list((lab.dir / "usr/sbin").iterdir())
