"""Process 1 of the guest. It runs what it is told to on a serial port, a line of JSON at a time.

Each request gets one reply, and the end of a process is told when it comes. Otherwise it sleeps,
so that a trace of the whole system sees little of it.
"""

import glob
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import time

SCRATCH = ("/run/tmp", "/run/disk/tmp")
started = {}


def start(command, cwd, env, out, err, **identity):
    with open(out, "ab") as stdout, open(err, "ab") as stderr:
        child = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=stdout,
                                 stderr=stderr, bufsize=0, start_new_session=True, **identity)
    started[child.pid] = child
    return child.pid


def send(pid, text):
    if pid not in started:
        raise BrokenPipeError
    started[pid].stdin.write(text.encode())


def close(pid):
    if pid in started:
        started[pid].stdin.close()


def kill(pid, number):
    if pid in started:
        os.kill(pid, number)


def reset(forgets_files):
    """Ends every process, and empties the scratch folders."""
    try:
        while True:
            os.kill(-1, signal.SIGKILL)
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass
    for child in started.values():
        child.returncode = -signal.SIGKILL
        child.stdin.close()
    started.clear()
    for folder in SCRATCH:
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o1777)
    os.sync()
    if forgets_files:
        with open("/proc/sys/vm/drop_caches", "w") as control:
            control.write("3")


def ends():
    """Reaps all children, orphans too, and yields a message for each that was started here."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:
            return
        if child := started.pop(pid, None):
            child.returncode = os.waitstatus_to_exitcode(status)
            child.stdin.close()
            yield {"ended": pid, "status": child.returncode}


def answer(line):
    try:
        number, name, arguments = json.loads(line)
    except ValueError:
        return {}  # An earlier client was killed in the middle of this line.
    try:
        return {"id": number, "result": globals()[name](**arguments)}
    except (OSError, ValueError) as error:
        return {"id": number, "error": repr(error)}


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while not (ports := glob.glob("/dev/vport*")):
        time.sleep(0.02)
    port = os.open(ports[0], os.O_RDWR)
    bell, ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
    unread = b""
    while True:
        ready = select.select([port, bell], [], [])[0]
        messages = []
        if bell in ready:
            os.read(bell, 4096)
            messages += ends()
        if port in ready:
            data = os.read(port, 1 << 16)
            if not data:
                time.sleep(0.2)  # No client is connected.
            *lines, unread = (unread + data).split(b"\n")
            messages += map(answer, lines)
        text = "".join(json.dumps(message) + "\n" for message in messages).encode()
        while text:
            text = text[os.write(port, text):]


main()
