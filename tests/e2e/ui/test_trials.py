"""From `sonde top` with no arguments to the fault in a real server, in six keys and 30 seconds."""

import os
from pathlib import Path

import pytest

import javas
import namespaces
from harness import IS_ROOT, ROOT, SONDE, USER, children, source, wait_until
from terminal import Terminal

pytestmark = pytest.mark.soak

ORDERS = ROOT / "examples" / "Orders.java"


class Machine:
    """A pid namespace, so that the viewer offers only the trial's own processes."""

    def __init__(self, lab):
        if not IS_ROOT:
            pytest.skip("needs root")
        self.lab = lab
        outer = lab.target(*namespaces.unshare(lab, "--pid", "--fork", "--mount-proc"),
                           "--kill-child", "sh", "-c", "echo ready; read line")
        (init,) = children(outer.pid)
        self._enter = ["nsenter", "--target", init, "--pid", "--mount", f"--wd={lab.dir}"]

    def start(self, *command, user=False, env=None):
        ids = ["--setuid", USER.pw_uid, "--setgid", USER.pw_gid] if user else []
        return self.lab.start(*self._enter, *ids, *command, env=env)

    def load(self, url, clients, rate, socket=None):
        """Each client makes up to `rate` requests a second."""
        route = ["--unix-socket", socket, "--retry-all-errors"] if socket else []
        for _ in range(clients):
            self.start("curl", "-sS", "--noproxy", "*", "--retry", 5, "--rate", f"{rate}/s", *route,
                       "-o", "/dev/null", f"{url}?[1-100000]")

    def top(self):
        viewer = Terminal(self.lab, "bash", "-c", '"$@"; echo status $?; read', "-", *self._enter,
                          SONDE, "top")
        viewer.expect("Choose a process:")
        return viewer


def first_line(process):
    process.expect("\n")
    return process.stdout.strip()


def nginx(machine, locations):
    folder = machine.lab.dir
    temporary = "".join(f"{kind}_temp_path {folder};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; worker_processes 4; pid nginx.pid; events {{}}
        http {{ access_log off; {temporary}
                server {{ listen unix:{folder}/web.sock; root {folder}; {locations} }} }}""")
    machine.start("/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    wait_until((folder / "web.sock").exists, "nginx to listen")


def nginx_slow_pattern(machine):
    nginx(machine, "location ~ ^/(a+)+$ { return 403; } location / { return 204; }")
    machine.load(f"http://localhost/{'a' * 17}!", 2, 10, "web.sock")


def nginx_blocking_read(machine):
    with open(machine.lab.dir / "video.bin", "wb") as video:
        video.write(os.urandom(1 << 20))
        os.fsync(video.fileno())
    nginx(machine, "directio 4k; output_buffers 1 8k;")
    machine.load("http://localhost/video.bin", 2, 5, "web.sock")


def postgres(machine, script, *load):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).parent
    data = machine.lab.private_dir("data", user=True)
    client = ["-h", data, "-U", "postgres"]
    machine.start(programs / "initdb", "-D", data, "-U", "postgres", "--auth=trust", "--no-sync",
                  "--no-locale", user=True).finish()
    server = machine.start(programs / "postgres", "-D", data, "-k", data, "-c", "listen_addresses=",
                           "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap", user=True)
    server.expect("ready to accept", "stderr")
    machine.start(programs / "pgbench", *client, "-i", "postgres").finish()
    session = machine.start(programs / "psql", *client, "-X")
    session.send(f"{script};\n\\echo planted\n")
    session.expect("planted")
    machine.start(programs / "pgbench", *client, "-n", "-T", 600, "-c", 4, *load, "postgres")


def postgres_missing_index(machine):
    postgres(machine, "alter table pgbench_accounts drop constraint pgbench_accounts_pkey",
             "--select-only", "--rate", 20)


def postgres_lock_wait(machine):
    postgres(machine, "begin; update pgbench_branches set bbalance = 0", "--rate", 50)


def gunicorn(machine, page, *options):
    application = machine.lab.copy(source("storefront.py"))
    port = first_line(machine.lab.start("/usr/bin/python3", application))
    machine.start("/usr/bin/gunicorn", "--bind", "unix:web.sock", "--workers", 3, *options,
                  "--log-level", "error", "storefront", env={"RATES_PORT": port})
    wait_until((machine.lab.dir / "web.sock").exists, "gunicorn to listen")
    machine.load(f"http://localhost/{page}", 2, 10, "web.sock")


def python_slow_upstream(machine):
    gunicorn(machine, "")


def python_slow_future(machine):
    gunicorn(machine, "pooled", "--threads", 4)


def java(machine, page, clients, rate):
    server = machine.start("java", *javas.FLAGS, ORDERS)
    machine.load(f"{first_line(server)}/{page}", clients, rate)


def java_fsync(machine):
    java(machine, "order", 2, 20)


def java_contended_monitor(machine):
    java(machine, "reserve", 4, 20)


def line_of(path, text):
    lines = Path(path).read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if text in line)


BELOW = r".*\n(.*\n){0,6}.*"
FETCH = line_of(source("storefront.py"), "direct.open")
UPSTREAM = rf"^>.* fetch_rates  storefront.py:{FETCH} {BELOW} blocked on 127.0.0.1:\d+$"

# The fault, the letters that pick its server, and what the Overview must show.
TRIALS = [
    (nginx_slow_pattern, "ngi", rf"ngx_(http_)?regex_exec{BELOW} pcre2?_(match|exec)"),
    (nginx_blocking_read, "ngi", rf" ngx_read_file {BELOW} pread"),
    (postgres_missing_index, "s -D", rf" ExecScan {BELOW} heap_getnextslot "),
    (postgres_lock_wait, "s -D", rf" heap_update {BELOW} ProcSleep {BELOW} blocked on a lock$"),
    (python_slow_upstream, "guni", UPSTREAM),
    (python_slow_future, "guni", UPSTREAM),
    (java_fsync, "java", rf" Orders.audit  Orders.java:{line_of(ORDERS, '.sync()')} {BELOW} fsync"),
    (java_contended_monitor, "java",
     rf" Orders.reserve  Orders.java:\d+ .* blocked on a lock{BELOW} Orders.askWarehouse "),
]


@pytest.mark.parametrize("plant, letters, guilty", TRIALS, ids=[row[0].__name__ for row in TRIALS])
def test_the_fault_is_on_the_first_screen(lab, plant, letters, guilty):
    machine = Machine(lab)
    plant(machine)
    viewer = machine.top()
    viewer.type(letters)
    viewer.expect(rf"Choose a process: {letters}.*\n.*\n>")
    viewer.keys("Enter")
    viewer.expect(guilty, timeout_s=30)
    viewer.keys("q")
    assert "status 0" in viewer.expect(r"^status \d")
