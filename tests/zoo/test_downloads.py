"""Models from URLs and from the Hub, both played by a server on loopback."""

import hashlib
import http.server
import os
import signal
import threading
from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from tests.support.zoos import save_with_external_weights


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the file that a path ends in. The path's first part may ask for trouble."""

    def do_HEAD(self):
        parts = urlsplit(self.path).path.split("/")
        way, file = parts[1], self.server.folder / parts[-1]
        self.server.asked.append(file.name)
        if way == "private" and self.headers["Authorization"] != f"Basic {b64encode(b'me:SECRET').decode()}":
            return self.send_error(401)
        if not file.exists():
            return self.send_error(404)
        self.send_response(302 if way == "moved" else 200)
        if way == "moved":
            self.send_header("Location", f"/{file.name}?signature=SECRET")
        self.send_header("Content-Length", file.stat().st_size + (way in ("cut", "stalled")))
        self.send_header("ETag", f'"{sha256(file)}"')
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()
        return file

    def do_GET(self):
        if file := self.do_HEAD():
            self.wfile.write(file.read_bytes())
        if self.path.startswith("/stalled"):
            self.server.stalling.set()
            self.server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(zoo, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.folder, running.asked, running.commit = zoo.folder / "models", [], "1" * 40
        running.stalling, running.closing = threading.Event(), threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.closing.set()
        running.shutdown()


def manifest_of(zoo, *entries):
    tables = (
        "[[model]]\n" + "".join(f'{key} = "{text}"\n' for key, text in entry.items()) for entry in entries
    )
    (zoo.folder / "zoo.toml").write_text("".join(tables))
    return zoo.folder / "zoo.toml"


def test_a_failed_download_or_wrong_hash_costs_one_row_and_stays_out_of_the_baseline(zoo, server):
    good, fine = sha256(zoo.add("good")), sha256(zoo.add("fine"))
    (server.folder / "page.onnx").write_text("<!DOCTYPE html>Sign in")
    manifest = manifest_of(
        zoo,
        {"name": "fetched", "url": f"{server.url}/moved/good.onnx", "sha256": good},
        {"name": "absent", "url": f"{server.url}/later.onnx", "sha256": fine},
        {"name": "cut", "url": f"{server.url}/cut/fine.onnx", "sha256": fine},
        {"name": "page", "url": f"{server.url}/page.onnx", "sha256": fine},
        {"name": "stale", "path": "models/fine.onnx", "sha256": good},
    )
    printed = zoo.run(manifest, "--update").stdout
    for cause in ("absent: not run: download failed: 404", "cut: not run: download failed", "is a web page"):
        assert cause in printed
    assert "page: not run: wrong hash" in printed and "stale: not run: wrong hash" in printed
    assert zoo.baseline() == ["fetched"]
    assert [path.name for path in zoo.folder.glob("cache/downloads/*")] == [f"{good}.onnx"]
    zoo.add("later", "fine")
    server.asked.clear()
    zoo.run(manifest, "--only", "fetched,absent")
    assert server.asked == ["later.onnx"]


def test_a_urls_password_and_token_reach_only_its_server(zoo, server):
    private = server.url.replace("//", "//me:SECRET@") + "/private"
    zoo.add("fine")
    manifest = manifest_of(
        zoo,
        {"url": f"{private}/good.onnx?token=SECRET", "sha256": sha256(zoo.add("good"))},
        {"url": f"{private}/absent.onnx?token=SECRET", "sha256": "0" * 64},
        {"url": f"{private}/fine.onnx?token=SECRET", "sha256": "0" * 64},
        {"url": f"{server.url}:99999/bad-port.onnx?token=SECRET", "sha256": "0" * 64},
    )
    reports = [word for kind in ("junit", "html", "markdown") for word in (f"--{kind}", zoo.folder / kind)]
    printed = zoo.run(manifest, "--update", *reports).output
    assert list(zoo.statuses().values()) == ["ok", "error", "error", "error"]
    assert zoo.baseline() == [f"{server.url}/private/good.onnx"]
    assert "SECRET" not in printed
    files = (path for path in zoo.folder.rglob("*") if path.is_file())
    assert [path for path in files if b"SECRET" in os.fsencode(path) + path.read_bytes()] == [manifest]


def test_ctrl_c_does_not_wait_for_a_download(zoo, server):
    entry = {"url": f"{server.url}/stalled/good.onnx", "sha256": sha256(zoo.add("good"))}
    run = zoo.start(manifest_of(zoo, entry))
    assert server.stalling.wait(120)
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=30)  # half of the download's own timeout
    assert run.returncode == 130


def test_a_hub_model_comes_with_its_own_external_data(zoo, server):
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(zoo.folder / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment = os.environ | hub | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_OFFLINE": "0"}
    model = server.folder / "m.onnx"

    def run():
        entry = {"huggingface": "team/net", "file": "onnx/m.onnx", "sha256": sha256(model)}
        server.asked.clear()
        assert (
            zoo.start(manifest_of(zoo, entry), env=environment).communicate()[0].startswith("1 model: 1 ok")
        )
        return set(server.asked) & {"m.onnx", "w", "Cambridge"}

    save_with_external_weights(model, 1)
    assert (run(), run()) == ({"m.onnx", "w"}, set())
    save_with_external_weights(model, 2)
    model.write_bytes(model.read_bytes().replace(b"Cambridge", b"Trondheim"))
    server.commit = "2" * 40
    assert run() == {"m.onnx", "w"}
