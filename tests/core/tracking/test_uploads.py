import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import requests

from rlharness_core.tracking.tracker import Tracker


class ArtifactServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(b'{"experiments": []}')

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"{}")

    do_PUT = do_POST

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_an_upload_may_take_longer_than_any_other_request(monkeypatch):
    timeouts, send = [], requests.Session.send

    def recorded(session, request, **options):
        timeouts.append((request.method, options["timeout"]))
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", recorded)
    with HTTPServer(("127.0.0.1", 0), ArtifactServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tracker = Tracker(f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(tracker, "artifact_uri", lambda run_id: f"{tracker.uri}/files")
        tracker.upload("run", {"checkpoint": bytes(3_000_000)})
        tracker.ping()
        server.shutdown()
    assert timeouts[-2:] == [("PUT", 123), ("POST", 20)]
