"""A registry for pip, uv and npm on loopback, which asks for a password."""

import base64
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "builder", "made-up-password-4711"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def wheel(name, **files):
    info = f"{name}-1.0.dist-info"
    files |= {
        f"{name}.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return packed.getvalue()


def tarball(top, files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


class FakeRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host, self.pages = f"127.0.0.1:{self.server_port}", {}

    def add_python(self, name, file, data):
        self.pages[f"/simple/{name}/"] = f'<a href="/{file}">{file}</a>'.encode()
        self.pages[f"/{file}"] = data

    def add_npm(self, name, **manifest):
        manifest |= {"name": name, "version": "1.0.0"}
        self.pages[f"/{name}.tgz"] = tarball("package", {"package.json": json.dumps(manifest)})
        versions = {"1.0.0": manifest | {"dist": {"tarball": f"http://{self.host}/{name}.tgz"}}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(listing).encode()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers.get("Authorization") in (f"Basic {LOGIN}", f"Bearer {PASSWORD}")
        body = self.server.pages.get(self.path, b"") if allowed else b""
        self.send_response(200 if body else 404 if allowed else 401)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
