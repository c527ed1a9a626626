"""Background traces feed Debian's node_exporter, and its Prometheus answers a query over them.

Both servers belong to the test, and listen on a port of the loopback that the kernel picks."""

import json
import re
import urllib.error
import urllib.parse
import urllib.request

from harness import build, function, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def serve(lab, *command):
    """Starts a server, and returns it with its address."""
    server = lab.start(*command, "--web.listen-address=127.0.0.1:0")

    def address():
        assert not server.ended(), server
        return re.search(r'"Listening on" address=(127\.0\.0\.1:\d+)', server.stderr)

    return server, wait_until(address, f"{command[0]} to listen")[1]


def query(address, expression):
    """The values of an instant query; none while the server is starting."""
    url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    try:
        with DIRECT.open(url, timeout=60) as reply:
            return [float(row["value"][1]) for row in json.load(reply)["data"]["result"]]
    except urllib.error.HTTPError as error:
        assert error.code == 503
        return []


def test_a_quantile_over_two_traces(lab):
    textfiles = lab.private_dir("textfiles")
    fast, slow = targets = [lab.target(build("paced.c")) for _ in range(2)]
    for target, words in [(fast, ["time", "respond", "--max-overhead", "0"]),
                          (slow, ["time", "respond", "--max-overhead", "0"]),
                          (fast, ["locks", "--all"]), (fast, ["heap"]), (slow, ["profile"])]:
        lab.sonde("start", *words, "-p", target.pid, "-i", "100ms", "--format", "openmetrics",
                  "-o", textfiles / f"{words[0]}-{target.pid}.prom")
    exporter, scraped = serve(lab, "prometheus-node-exporter", "--collector.disable-defaults",
                              "--collector.textfile", f"--collector.textfile.directory={textfiles}")
    job = {"job_name": "node", "scrape_interval": "200ms",
           "static_configs": [{"targets": [scraped]}]}
    (lab.dir / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    _, prometheus = serve(lab, "prometheus", "--config.file=prometheus.yml",
                          "--storage.tsdb.path=series")
    fast.work("800 90")
    slow.work("200 1500")
    for expression, value in [("sum(sonde_call_duration_seconds_count)", 1000),
                              ("sum(sonde_calls_total)", 1000),
                              ("count(sonde_traced_seconds)", 5),
                              ("node_textfile_scrape_error", 0)]:
        wait_until(lambda: query(prometheus, expression) == [value], f"{expression} to be {value}")
    assert "level=error" not in exporter.stderr

    # Four fifths of the calls are the fast server's, so neither trace alone has both of these.
    report = lab.report("stop", "time", "-p", *(target.pid for target in targets))
    for share, figure, least_s in (0.5, "p50_ns", 90e-6), (0.9, "p90_ns", 1500e-6):
        (seconds,) = query(prometheus, f"""histogram_quantile({share}, sum by (le) (
            sonde_call_duration_seconds_bucket{{function="respond"}}))""")
        exact_s = function(report, "respond")[figure] / 1e9
        assert exact_s > least_s * 0.95
        assert exact_s / 2.1 < seconds < exact_s * 2.1  # The buckets are an octave wide.
