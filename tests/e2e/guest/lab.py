"""A Lab whose processes run in the guest."""

import time
from pathlib import Path

from harness import Lab, Process

NOBODY = 65534
SLOWNESS = 4  # Every wait is allowed to be that much longer than outside.


class GuestProcess(Process):
    def __init__(self, machine, command, stem, **options):
        self._machine = machine
        super().__init__(command, stem, **options)

    def _spawn(self, options):
        self._stdout.touch()
        self._stderr.touch()
        return self._machine.ask("start", command=self.command, out=self._stdout, err=self._stderr,
                                 **options)

    @property
    def status(self):
        return self._machine.statuses.get(self.pid)

    def ended(self, within_s=0):
        deadline = time.monotonic() + within_s
        while self.status is None:
            self._machine.listen(max(deadline - time.monotonic(), 0))
            if time.monotonic() >= deadline:
                break
        return self.status is not None

    def send(self, text):
        self._machine.ask("send", pid=self.pid, text=text)

    def signal(self, number):
        self._machine.ask("kill", pid=self.pid, number=int(number))

    def expect(self, text, stream="stdout", count=1, timeout_s=60):
        super().expect(text, stream, count, SLOWNESS * timeout_s)

    def finish(self, status=0, timeout_s=60):
        return super().finish(status, SLOWNESS * timeout_s)

    def close_input(self):
        self._machine.ask("close", pid=self.pid)

    def close(self):
        """The machine's reset has ended it."""


class GuestLab(Lab):
    memory = Path("/run/tmp")
    disk = Path("/run/disk/tmp")

    def __init__(self, machine):
        super().__init__(machine.labs)
        self.dir.chmod(0o1777)
        self._machine = machine
        self.kernel = machine.version

    def environment(self, user=False):
        """The guest's user owns nothing in the lab, so its home is in the guest's memory."""
        env = super().environment() | {"HOME": str(self.memory), "TMPDIR": str(self.memory),
                                       "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return {key: value for key, value in env.items()
                if key not in ("SONDE_NO_KERNEL", "XDG_RUNTIME_DIR")}

    def start(self, *command, user=False, env=None, cwd=None):
        options = {"cwd": cwd or self.dir, "env": self.environment() | (env or {})}
        if user:
            command = [self._reachable(word) for word in command]
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        process = GuestProcess(self._machine, command, self.dir / f".{len(self._processes)}",
                               **options)
        self._processes.append(process)
        return process

    def shell(self, script, **options):
        """Run a shell script to its end, and return what it printed."""
        return self.run("sh", "-c", script, **options).stdout

    def close(self):
        try:
            self._machine.reset()
        finally:
            super().close()
