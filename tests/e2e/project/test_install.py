"""make install, uninstall and deb, the manual page, and what plain make says is missing."""

import re
import shutil

import pytest

from harness import ROOT, SONDE, build

INSTALLED = ["bin/sonde", "share/man/man1/sonde.1", "share/doc/sonde/examples/digest.c",
             "share/doc/sonde/CHANGELOG.md",
             "share/bash-completion/completions/sonde", "share/zsh/site-functions/_sonde"]


def make(lab, *arguments, folder=ROOT, status=0):
    """Runs make on the build under test, free of the make that may be running the tests."""
    sanitize = "1" if SONDE.parent.name == "sanitize" else ""
    return lab.run("make", "-C", folder, f"SANITIZE={sanitize}", *arguments, status=status,
                   env={"MAKEFLAGS": ""}, timeout_s=600)


def files(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def check_main_job(lab, prefix):
    lab.run("gcc", "-O2", prefix / "share/doc/sonde/examples/digest.c", "-o", "digest", "-lcrypto")
    output = lab.run(prefix / "bin/sonde", "time", "MD5_Update", "--", "./digest", 8, 321).stdout
    assert re.search(r"^MD5_Update +321 ", output, re.MULTILINE)


def test_install_then_uninstall(lab):
    stage = lab.dir / "with space"
    prefix = stage / "opt/tools"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/neighbour").touch()
    make(lab, "install", f"DESTDIR={stage}", "PREFIX=/opt/tools")
    for name in INSTALLED:
        assert (prefix / name).stat().st_mode & 0o026 == 0o004
    check_main_job(lab, prefix)
    assert (prefix / "sbin/dtrace").samefile(prefix / "bin/sonde")
    make(lab, "uninstall", f"DESTDIR={stage}", "PREFIX=/opt/tools")
    assert files(stage) == [prefix / "bin/neighbour"]


def test_another_dtrace_is_left_alone(lab):
    other = lab.private_dir("sbin") / "dtrace"
    other.write_text("another")
    for goal in "install", "uninstall":
        make(lab, goal, f"PREFIX={lab.dir}")
        assert other.read_text() == "another"


def test_the_link_lets_a_build_make_its_header(lab):
    (lab.dir / "dtrace").symlink_to(SONDE)
    (lab.dir / "probes.d").write_text("provider shop { probe sale(int); };\n")
    lab.run("./dtrace", "-h", "-s", "probes.d", "-o", "probes.h", env={"PATH": "/usr/bin:/bin"})
    assert "SHOP_SALE" in (lab.dir / "probes.h").read_text()


def test_the_installed_dtrace_runs_a_one_liner(guest, lab):
    make(lab, "install", f"PREFIX={guest.dir}")
    process = guest.run("sbin/dtrace", "-qn", "syscall::getppid:entry { @[execname] = count(); }",
                        "-c", f"{build('kernel_work.c')} getppid 123")
    assert re.search(r"kernel_work +123\n", process.stdout)


@pytest.mark.soak
def test_installed_from_a_fresh_copy_that_is_then_gone(lab):
    copy = lab.dir / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".git"))
    make(lab, "-j2", "install", f"PREFIX={lab.dir}/prefix", folder=copy)
    shutil.rmtree(copy)
    check_main_job(lab, lab.dir / "prefix")


def test_deb_has_the_files_and_true_dependencies(lab):
    make(lab, "deb")
    (package,) = SONDE.parent.glob("sonde_*.deb")
    lab.run("dpkg-deb", "--extract", package, "root")
    check_main_job(lab, lab.dir / "root/usr")
    assert (lab.dir / "root/usr/sbin/dtrace").samefile(lab.dir / "root/usr/bin/sonde")
    assert (lab.dir / "root/usr/share/man/man1/sonde.1.gz").exists()
    assert (lab.dir / "root/usr/share/zsh/vendor-completions/_sonde").exists()

    depends = set(re.findall(r"(?:^|, )([^ ,\n]+)",
                             lab.run("dpkg-deb", "--field", package, "Depends").stdout))
    needed = re.findall(r"NEEDED +(\S+)", lab.run("objdump", "-p", SONDE).stdout)
    owners = lab.run("dpkg-query", "--search",
                     *(f"*/x86_64-linux-gnu/{name}" for name in needed)).stdout
    assert depends == set(re.findall(r"^([^:\s]+):amd64: ", owners, re.MULTILINE))


def test_the_manual_is_well_formed_and_names_every_command(lab):
    make(lab, "install", f"PREFIX={lab.dir}")
    page = lab.run("man", "--warnings", "-l", lab.dir / "share/man/man1/sonde.1",
                   env={"MANWIDTH": "1000", "LC_ALL": "C"})
    assert page.stderr == ""
    commands = re.findall(r"^  (\w+)  +\w", lab.sonde("--help").stdout, re.MULTILINE)
    assert "time" in commands
    for command in commands:
        assert f"sonde {command} " in page.stdout


def test_plain_make_names_what_is_missing_and_installs_nothing(lab):
    headers = lab.private_dir("headers")
    for name in "jansson.h", "seccomp.h":
        (headers / name).write_text("#error as good as absent\n")
    process = make(lab, f"BUILD={lab.dir}/build", f"CPPFLAGS=-I{headers}", status=2)
    assert "apt-get install libjansson-dev libseccomp-dev\n" in process.stderr
    assert "Installing" not in process.stdout and not files(lab.dir / "build")
