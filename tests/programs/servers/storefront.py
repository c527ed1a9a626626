"""A web application for gunicorn, whose pages wait for a slow service.

Run as a program, it is that service, and prints its port.
"""

import concurrent.futures
import http.server
import os
import time
import urllib.request

pool = concurrent.futures.ThreadPoolExecutor(2)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch_rates():
    with direct.open(f"http://127.0.0.1:{os.environ['RATES_PORT']}/", timeout=30) as answer:
        return answer.read()


def render(rates):
    return b"".join(b"<li>%d %s" % (number, rates) for number in range(500))


def application(request, start_response):
    if request["PATH_INFO"] == "/pooled":
        rates = pool.submit(fetch_rates).result()
    else:
        rates = fetch_rates()
    start_response("200 OK", [])
    return [render(rates)]


class Rates(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"1.08")

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Rates)
    print(server.server_port, flush=True)
    server.serve_forever()
