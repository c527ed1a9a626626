"""A debuginfod server that does not answer keeps neither the target nor the user waiting."""

import http.server
import json
import signal
import subprocess
import threading

import pytest

from harness import PROGRAMS, SONDE, Code, build, counts, source, wait_until


class Server:
    """Serves one stripped library's debug file on the loopback, but only once `answer` is set."""

    def __init__(self, lab):
        whole = build("late_plugin.c", flags="-g -shared -fPIC -Wl,--build-id")
        self.library = lab.copy(whole, "libplugin.so")
        subprocess.run(["strip", self.library], check=True)
        notes = subprocess.check_output(["readelf", "-n", whole], text=True)
        build_id = notes.partition("Build ID:")[2].split()[0]
        self.asked, self.answer = asked, answer = threading.Event(), threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                if build_id not in self.path:
                    return self.send_error(404)
                asked.set()
                answer.wait()
                self.send_response(200)
                self.end_headers()
                self.wfile.write(whole.read_bytes())

            def log_message(self, *_):
                pass

        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *_: None  # sonde may have hung up.
        threading.Thread(target=self._http.serve_forever, args=[0.02]).start()
        self.env = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{self._http.server_port}",
                    "DEBUGINFOD_CACHE_PATH": str(lab.dir / "cache"), "no_proxy": "127.0.0.1"}

    def close(self):
        self.answer.set()
        self._http.shutdown()
        self._http.server_close()


@pytest.fixture
def server(lab):
    server = Server(lab)
    yield server
    server.close()


@pytest.fixture
def target(lab, server):
    return lab.target(build("late_host.c", flags="-g -ldl"), server.library)


def test_a_library_is_probed_without_waiting_and_gains_its_names_later(lab, server, target):
    tracer = lab.attach(target, "time", "work_*", env=server.env)
    target.work()
    code = Code(target.pid)
    wait_until(server.asked.is_set, "the request")
    server.answer.set()
    wait_until(code.changed, "the probes of the hidden function")
    target.work()
    report = tracer.report()
    assert [counts(report, f"work_{name}")[0] for name in ("main", "exported", "hidden")] == [
        200, 200, 100]
    assert any("libplugin.so came only after" in warning for warning in report["warnings"])
    target.finish()


def test_a_debug_file_that_never_came_is_reported(lab, server, target):
    report = lab.trace_work(target, "time", "work_*", env=server.env)
    assert counts(report, "work_exported") == (100, 100)
    assert any("libplugin.so did not come" in warning for warning in report["warnings"])
    target.finish()


def test_a_debug_file_in_the_cache_is_used_at_once(lab, server, target):
    server.answer.set()
    assert "work_hidden" in lab.sonde("list", server.library, "work_*", env=server.env).stdout
    server.answer.clear()
    report = lab.trace_work(target, "time", "work_*", env=server.env)
    assert counts(report, "work_hidden") == (100, 100)
    target.finish()


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["plain", "follow"])
def test_an_attach_waits_for_the_file_while_the_target_forks(lab, server, target, follow):
    target.work()
    tracer = lab.attach(target, "time", "libplugin:work_hidden", *follow, env=server.env,
                        wait=False)
    tracer.expect("waiting, because the debug file of", "stderr")
    target.work("fork")
    server.answer.set()
    tracer.expect("sonde: tracing", "stderr")
    target.work()
    assert counts(tracer.report(), "work_hidden") == (100, 100)
    target.finish()


def test_a_launch_waits_for_the_file(lab, server):
    host = lab.dir / "host"
    subprocess.run(["gcc", "-g", f"-I{PROGRAMS}", "-o", host, source("late_host.c"),
                    "-Wl,--no-as-needed", server.library], check=True)
    tracer = lab.start(SONDE, "time", "work_hidden", "--json", "-o", "report.json", "--", host,
                       server.library, env=server.env)
    tracer.expect("waiting, because the debug file of", "stderr")
    server.answer.set()
    tracer.work()
    tracer.finish()
    assert counts(json.loads((lab.dir / "report.json").read_text()), "work_hidden") == (100, 100)


@pytest.mark.parametrize("ending", ["-d", signal.SIGINT], ids=str)
def test_the_wait_can_be_ended(lab, server, target, ending):
    target.work()
    limit = ["-d", "2"] if ending == "-d" else []
    tracer = lab.attach(target, "time", "work_hidden", *limit, env=server.env, wait=False)
    tracer.expect("waiting, because the debug file of", "stderr")
    if not limit:
        tracer.signal(ending)
    assert "did not come" in tracer.finish(1).stderr
    target.work()
    target.finish()
