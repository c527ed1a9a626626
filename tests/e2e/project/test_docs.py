"""The commands in the README and the tutorial work, and print what the tutorial shows."""

import re
import textwrap

from harness import ROOT, SONDE

COMMANDS = r"(?<=\n\n)(?: {4}.*\n)+"
SHOWN = r"(?:\n```\n([^`]*)```)?"


def shell(lab, script):
    (lab.private_dir("bin") / "sonde").symlink_to(SONDE)
    return lab.run("bash", "-ec", f"PATH={lab.dir}/bin:$PATH\n{script}", timeout_s=180).stdout


def words(text):
    return set(re.findall(r"\b[A-Za-z_]{3,}\b", text))


def test_readme(lab, redis, memcached):
    commands = re.findall(r"^    (sonde .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    # The viewer needs a terminal, and test_top.py gives it one.
    script = "\n".join(command for command in commands if not command.startswith("sonde top"))
    own_servers = (f"pidof() {{ case $1 in redis-server) echo {redis.pid};; "
                   f"memcached) echo {memcached.pid};; esac; }}\n")
    output = shell(lab, own_servers + re.sub(r"-d \d+", "-d 0.2", script))
    assert {"malloc", "memcached", "redis", "exit_group"} <= words(output)


def test_tutorial(lab):
    steps = re.findall(f"({COMMANDS}){SHOWN}", (ROOT / "docs/tutorial.md").read_text())
    assert any(shown for _, shown in steps)
    outputs = shell(lab, "printf '\\f'\n".join(textwrap.dedent(step) for step, _ in steps))
    for (_, shown), output in zip(steps, outputs.split("\f"), strict=True):
        assert words(shown) <= words(output), output
