"""Servers to put in front of a real registry: faults, a token service and an HTTPS proxy."""

import base64
import http.client
import json
import select
import socket
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.servers import run


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None  # bytes of the body, after which the connection closes
    stall: float = 0  # seconds of silence before it does


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response(reply.status)
        for key, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(reply.body[: reply.cut_after])
        time.sleep(reply.stall)

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = handle_request

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """Clients hang up, and try HTTPS first."""


@contextmanager
def serve(answer, handler=_Handler):
    """Answer each Request with a Reply. The server has `host`, `requests` and a replaceable `answer`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        server.answer, server.requests, server.host = answer, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forward(host, request, *, without=()):
    """Pass a request on to a plain HTTP server."""
    connection = http.client.HTTPConnection(host)
    try:
        headers = {key: value for key, value in request.headers.items() if key not in without}
        connection.request(request.method, request.path, request.body, headers)
        response = connection.getresponse()
        kept = {key: value for key, value in response.getheaders() if key != "Transfer-Encoding"}
        return Reply(response.status, kept, response.read())
    finally:
        connection.close()


class _Tunnel(_Handler):
    def do_CONNECT(self):
        self.server.requests.append(Request(self.command, self.path, self.headers, b""))
        host, port = self.server.answer.split(":")
        with socket.create_connection((host, port)) as upstream, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def tunnel_to(host):
    """An HTTPS proxy that connects every name to `host`, so that a registry on loopback seems remote."""
    return serve(host, _Tunnel)


def make_certificate(directory, name):
    """Return the files of a self-signed certificate for the host `name`, and of its key."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
        *("-addext", f"subjectAltName=DNS:{name}", "-keyout", key, "-out", certificate),
    )
    return certificate, key


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class TokenService:
    """Signs tokens for docker-registry. Anyone may pull from public/*; the rest needs the login."""

    USER, PASSWORD, IDENTITY_TOKEN = "$oauthtoken", "s3cret:pass", "s3cret-identity"

    def __init__(self, certificate, key):
        self.certificate, self._key = certificate, key

    def settings(self, host):
        """The `auth` section for a registry, where this service answers at `host`."""
        names = {"service": "registry", "issuer": "tests", "rootcertbundle": str(self.certificate)}
        return {"token": {"realm": f"http://{host}/token", **names}}

    def __call__(self, request):
        if request.method == "POST":
            query = parse_qs(request.body.decode())
            offered, right = query["refresh_token"][0], self.IDENTITY_TOKEN
        else:
            query = parse_qs(urlsplit(request.path).query)
            offered, right = request.headers.get("Authorization"), f"Basic {basic(self.USER, self.PASSWORD)}"
        if offered not in (None, right):
            return Reply(401)
        access = []
        for scope in " ".join(query.get("scope", [])).split():
            kind, name, actions = scope.split(":")
            allowed = actions.split(",") if offered else ["pull"] if name.startswith("public/") else []
            access.append({"type": kind, "name": name, "actions": allowed})
        field = "access_token" if request.method == "POST" else "token"
        return Reply(body=json.dumps({field: self._sign(query["service"][0], access)}).encode())

    def _sign(self, audience, access):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

        now = int(time.time())
        header = {
            "typ": "JWT",
            "alg": "RS256",
            "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])],
        }
        claims = {"iss": "tests", "aud": audience, "nbf": now - 60, "exp": now + 600, "access": access}
        claims["jti"] = uuid.uuid4().hex
        text = ".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        signature = run("openssl", "dgst", "-sha256", "-hex", "-sign", self._key, input=text).stdout
        return f"{text}.{encode(bytes.fromhex(signature.split()[-1]))}"
