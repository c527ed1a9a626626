"""A real terminal for a test: a tmux server on a private socket inside the lab."""

import itertools
import re
import shlex
import subprocess
from pathlib import Path

from guest.lab import GuestLab
from harness import TIMEOUT_S, wait_until

# A server that was told to end may still hold its socket, so no name is used twice.
_numbers = itertools.count()


class Terminal:
    """Runs a command, or by default an interactive bash whose prompt is `$`."""

    def __init__(self, lab, *command, columns=100, rows=30, env=None):
        self._guest = lab if isinstance(lab, GuestLab) else None
        self._socket = (lab.memory if self._guest else lab.dir) / f"tmux-{next(_numbers)}"
        self._env = lab.environment() | {"LC_ALL": "C.UTF-8", "PS1": "$ "} | (env or {})
        self._env.pop("TMUX", None)
        self._env["SHELL"] = "/bin/bash"
        words = [str(word) for word in command] or ["env", "PS1=$ ", "bash", "--norc"]
        self.tmux("start-server", ";", "set", "-g", "remain-on-exit", "on", ";",
                  "set", "-g", "status", "off", ";", "set", "-s", "escape-time", "0", ";",
                  "new-session", "-d", "-c", lab.dir, "-x", columns, "-y", rows,
                  "exec " + shlex.join(words))
        self.pid = int(self.value("pane_pid"))

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *map(str, arguments)]
        if self._guest:
            return self._guest.run(*command, env=self._env).stdout
        return subprocess.run(command, env=self._env, stdin=subprocess.DEVNULL, check=True,
                              stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_S).stdout

    def value(self, name):
        """One of tmux's format variables, such as alternate_on or pane_dead_status."""
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def foreground_pid(self):
        """The leader of the job that the shell is running."""
        return int(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[5])

    def keys(self, *names):
        """Press keys by their tmux names: "q", "Enter", "C-z", "Down"."""
        self.tmux("send-keys", *names)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def enter(self, line):
        self.type(line)
        self.keys("Enter")

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def screen(self, colours=False):
        return self.tmux("capture-pane", "-p", *(["-e"] if colours else []))

    def expect(self, pattern, present=True, timeout_s=TIMEOUT_S):
        """Wait until a regular expression is on the screen, or off it; return the screen."""
        def look():
            screen = self.screen()
            return bool(re.search(pattern, screen, re.MULTILINE)) == present and screen

        try:
            return wait_until(look, f"{pattern!r} to {'appear' if present else 'go'}", timeout_s)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen:\n{self.screen()}") from None
