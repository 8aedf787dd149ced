"""The few answers of the Hugging Face Hub that its client needs to read a model, on loopback."""

import http.server
import json
import re
import threading
import urllib.parse


class Hub(http.server.ThreadingHTTPServer):
    """`models` has a folder for each 'owner/name'."""

    def __init__(self, models):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.models = f"http://127.0.0.1:{self.server_port}", models
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.urlparse(self.path).path.removeprefix("/api/models")
        model, kind, name = re.match(r"/([^/]+/[^/]+)/?([\w-]*)(?:/main)?/?(.*)", path).groups()
        if not (folder := self.server.models.get(model)):
            return self._answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if not (folder / name).exists():
            return self._answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        if kind == "resolve":
            return self._answer(200, (folder / name).read_bytes())
        listed = [
            {"type": "file", "path": each.name, "size": each.stat().st_size, "oid": "0" * 40}
            for each in folder.iterdir()
        ]
        self._answer(200, json.dumps(listed if kind == "tree" else {"id": model}).encode())

    def _answer(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(content)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
