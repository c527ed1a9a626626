"""The commands in the README and the tutorial work, and print what the tutorial shows."""

import os
import re
import signal
import textwrap

from harness import ROOT, SONDE, build

COMMANDS = r"(?<=\n\n)(?: {4}.*\n)+"
SHOWN = r"(?:\n```\n([^`]*)```)?"


def path_with_sonde(lab):
    """A line of shell that puts the sonde under test on the PATH."""
    (lab.private_dir("bin") / "sonde").symlink_to(SONDE)
    return f"PATH={lab.dir}/bin:$PATH\n"


def words(text):
    return set(re.findall(r"\b[A-Za-z_]{3,}\b", text))


def test_readme(lab, redis, memcached):
    def pings():
        redis.cli("-r", 50, "ping")

    def busy_redis():
        redis.benchmark("-t", "lrange_100", "-n", 20000).finish()

    def fill_redis():
        redis.benchmark("-t", "set", "-n", 1000, "-r", 10**9, "-d", 30_000, "-c", 1).finish()

    # For each of the README's commands: the work to do while it traces, and what it must print.
    checks = {
        "sonde time -p": (pings, r"^pingCommand +50 ", r"^pingCommand .* 50 calls\n.* - .* \d+"),
        "sonde time malloc": (None, r"^FUNCTION +CALLS .*\nmalloc +[1-9]", r"^ls -l +pid \d+"),
        "sonde time --why": (None, r"^Why clock_nanosleep was slow, in 1 call ",
                             r" sleeping in clock_nanosleep"),
        "sonde locks": (lambda: memcached.load(50), r"^\d+ of [1-9]\d* locks? w",
                        r"memcached:.* mutex +50 "),
        "sonde profile": (busy_redis, r"^[1-9][\d,]* samples? at 99 Hz", r"\baeMain\b"),
        "sonde heap": (fill_redis, r"^Live memory grew by about \S+MiB", r"^    aeMain\b"),
        "sonde -n": (None, r"^ +exit_group +1$", r"^ +mmap +[1-9]\d*$"),
    }
    own_servers = (f"pidof() {{ case $1 in redis-server) echo {redis.pid};; "
                   f"memcached) echo {memcached.pid};; esac; }}\n")
    path = path_with_sonde(lab)
    for command in re.findall(r"^    (sonde .*)", (ROOT / "README.md").read_text(), re.MULTILINE):
        # The viewer needs a terminal, and test_top.py gives it one.
        if command.startswith("sonde top"):
            continue
        (start,) = (start for start in checks if command.startswith(start))
        work, *patterns = checks.pop(start)
        # A signal ends the trace once the work is done, so that no count depends on speed.
        command = re.sub(r"-d \d+", "-d 1h", command)
        process = lab.start("bash", "-ec", f"{path}{own_servers}exec {command}")
        if work:
            process.expect("sonde: tracing", "stderr")
            work()
            os.kill(process.pid, signal.SIGTERM)
        output = process.finish().stdout
        for pattern in patterns:
            assert re.search(pattern, output, re.MULTILINE), f"{command}\n{output}"
    assert not checks


def test_readme_as_root(guest):
    """Each command runs for as long as some direct writes take."""
    patterns = {"sonde time": r"^ext4_file_write_iter +20 ", "sonde heap": r"PROCESS\n",
                "dtrace -n": r"kernel_work +\S*/work.dat +81920$"}
    path = path_with_sonde(guest)
    (guest.dir / "bin/dtrace").symlink_to(SONDE)
    for command in re.findall(r"^    sudo ((?!sonde top).*)", (ROOT / "README.md").read_text(),
                              re.MULTILINE):
        (start,) = (start for start in patterns if command.startswith(start))
        # A wide glob takes minutes on an emulated Linux 6.1.
        command = re.sub(r"-d \d+", "-d 1h", command).replace("ext4_*", "ext4_file_*_iter")
        process = guest.start("bash", "-ec", f"{path}exec {command}".replace(
            "sonde heap", "sonde heap --sample 4K"))
        process.expect("sonde: ", "stderr")
        guest.run(build("kernel_work.c"), "write", 20, guest.disk)
        output = process.interrupt().stdout
        assert re.search(patterns.pop(start), output, re.MULTILINE), f"{command}\n{output}"
    assert not patterns


def follow(lab, heading, prelude="", edit=str, may_lack=""):
    """Runs one part of the tutorial. The words in may_lack depend on the machine's speed."""
    (part,) = (part for part in (ROOT / "docs/tutorial.md").read_text().split("\n## ")[1:]
               if part.startswith(heading))
    steps = re.findall(f"({COMMANDS}){SHOWN}", part)
    assert any(shown for _, shown in steps)
    script = "printf '\\f'\n".join(edit(textwrap.dedent(step)) for step, _ in steps)
    outputs = lab.run("bash", "-ec", path_with_sonde(lab) + prelude + script, timeout_s=180).stdout
    for (_, shown), output in zip(steps, outputs.split("\f"), strict=True):
        assert words(shown) - words(may_lack) <= words(output), output


def test_tutorial_slow_program(lab):
    """At the default rate, a fast machine would give dictNext only a handful of samples."""
    follow(lab, "Why is my program slow",
           edit=lambda step: step.replace("sonde profile", "sonde profile --hz 999"))


def test_tutorial_java(lab):
    lab.copy(ROOT / "examples/Orders.java")
    follow(lab, "Why does my Java", edit=lambda step: step.replace("200/", "40/"))


def test_tutorial_kernel_memory(guest):
    """The guest is slow, so it looks up fewer names and samples more of them. Blocks of nearly one
    age are given no median, and Linux 6.12 does without d_alloc."""
    follow(guest, "Where does the kernel's", f"cd {guest.disk}\n", lambda step: step.replace(
        "sudo sonde heap", "sonde heap --sample 8K").replace("100000", "3000"),
        may_lack="median d_alloc_[k]")


def test_tutorial_crypto(lab):
    follow(lab, "How long do the crypto",
           edit=lambda step: step.replace("4096", "2048").replace("-naccept 30", "-naccept 5"))
