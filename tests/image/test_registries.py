import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest

from imagelint.errors import LayerError, SourceError
from imagelint.image import transport
from imagelint.image.session import parse_challenges
from imagelint.image.sources import open_image
from tests.support import proxy, servers
from tests.support.conformance import stored_bytes
from tests.support.images import sha256
from tests.support.proxy import Reply, TokenService

USER, PASSWORD = TokenService.USER, TokenService.PASSWORD
AUTH = {"auth": proxy.basic(USER, PASSWORD)}


def failure(sample, source, **options):
    with pytest.raises(SourceError) as caught:
        sample.check(source, **options)
    message = str(caught.value)
    assert "s3cret" not in message and AUTH["auth"] not in message and "\n" not in message
    return message


def test_every_spelling(sample, pushed, registry):
    image = sample.check(pushed)
    raw = servers.skopeo("inspect", "--raw", "--tls-verify=false", f"docker://{pushed}").stdout
    assert (image.name, image.digest) == (pushed, sha256(raw.encode()))
    for source in (f"registry:{pushed}", f"docker://{registry.host}#team/app:1", f"{pushed}0@{image.digest}"):
        assert sample.check(source).digest == image.digest


def test_missing_image_and_dead_registry(sample, registry):
    assert "no such image" in failure(sample, f"{registry.host}/nothing:1")
    assert "cannot reach 127.0.0.1" in failure(sample, f"127.0.0.1:{servers.free_port()}/app")
    assert "cannot hold a password" in failure(sample, f"docker://me:s3cret@{registry.host}/app")


def test_anonymous_token(sample, token_registry):
    sample.check(f"{token_registry.host}/public/app:1")
    assert f"docker login {token_registry.host}" in failure(sample, f"{token_registry.host}/team/app:1")


def install_helper(directory, monkeypatch, script):
    (directory / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")


def write_under(variable, name, text):
    path = Path(os.environ[variable], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("store", ["auths", "url", "identity", "store", "helper", "podman", "enroot"])
def test_stored_logins(store, sample, token_registry, docker_config, tmp_path, monkeypatch):
    host, wrong = token_registry.host, {"auth": proxy.basic("who", "else")}
    reply = json.dumps({"Username": USER, "Secret": PASSWORD})
    install_helper(tmp_path, monkeypatch, f"[ \"$1 $(cat)\" = 'get {host}' ] && echo '{reply}'")
    if store == "podman":
        auths = {host: wrong, f"{host}/team": AUTH, f"{host}/team/ap": wrong}
        write_under("XDG_RUNTIME_DIR", "containers/auth.json", json.dumps({"auths": auths}))
    elif store == "enroot":
        monkeypatch.setenv("KEY", PASSWORD)
        lines = f"\ufeff# mine\r\nmachine x login a\r\nmachine 127.0.0.1 login {USER} password $KEY\r\n"
        write_under("ENROOT_CONFIG_PATH", ".credentials", lines)
    else:
        settings = {
            "auths": {"auths": {host: AUTH, "other.example": wrong}},
            "url": {"auths": {f"https://{host}/v1/": AUTH}},
            "identity": {"auths": {host: {"identitytoken": TokenService.IDENTITY_TOKEN}}},
            "store": {"auths": {host: {}}, "credsStore": "test"},
            "helper": {"auths": {host: wrong}, "credsStore": "absent", "credHelpers": {host: "test"}},
        }
        docker_config(**settings[store])
    assert "s3cret" not in repr(sample.check(f"{host}/team/app:1"))


def test_a_refused_login_names_its_file(sample, token_registry, docker_config):
    docker_config(auths={token_registry.host: {"auth": proxy.basic(USER, "s3cret-stale")}})
    assert "config.json was refused" in failure(sample, f"{token_registry.host}/team/app:1")


def test_a_broken_helper_matters_only_for_private_images(sample, token_registry, docker_config):
    docker_config(credsStore="absent")
    sample.check(f"{token_registry.host}/public/app:1")
    assert "docker-credential-absent is not installed" in failure(sample, f"{token_registry.host}/team/app:1")


def test_basic_login(sample, registry, pushed, docker_config, tmp_path):
    (tmp_path / "users").write_text("me:$2b$04$nAqutfFGu8sLMCVIylkRXOiLPTNOLdPPXA1kbanA5/L.kFUUnt9ny\n")
    auth = {"htpasswd": {"realm": "a, b", "path": str(tmp_path / "users")}}
    with servers.run_registry(tmp_path, storage=registry.storage, auth=auth) as private:
        assert "needs a login" in failure(sample, f"{private.host}/team/app:1")
        docker_config(auths={private.host: {"auth": proxy.basic("me", PASSWORD)}})
        sample.check(f"{private.host}/team/app:1")


def test_tokens_are_renewed_at_the_first_realm_also_in_workers(sample, front, docker_config):
    """As nvcr.io does: no service, a scope too wide, and another realm for an expired token."""
    valid = set()

    def answer(request):
        offered = request.headers.get("Authorization")
        if (
            request.path == "/proxy_auth?scope=repository%3Ateam%2Fapp%3Apull"
            and offered == f"Basic {AUTH['auth']}"
        ):
            valid.add(f"Bearer {(token := os.urandom(8).hex())}")
            return Reply(body=json.dumps({"token": token, "expires_in": 600}).encode())
        if offered in valid:
            return front.forward(request)
        realm = f"http://{front.host}/{'useless' if offered else 'proxy_auth'}"
        return Reply(
            401, {"WWW-Authenticate": f'Bearer realm="{realm}",scope="repository:team/app:pull,push"'}
        )

    front.answer = answer
    docker_config(auths={front.host: AUTH})
    with open_image(front.name) as image, ProcessPoolExecutor(2) as pool:
        valid.clear()
        docker_config()
        assert [sha256(data) for data in pool.map(stored_bytes, image.layers)] == [
            x.digest for x in image.layers
        ]
    assert valid


def demanding_login(front, then):
    def answer(request):
        if request.headers.get("Authorization") != f"Basic {AUTH['auth']}":
            return Reply(401, {"WWW-Authenticate": 'Basic realm="x"'})
        return then(request)

    front.answer = answer


def test_a_redirect_drops_the_login_and_an_expired_one_is_asked_again(sample, front, docker_config):
    docker_config(auths={front.host: AUTH})
    expired = [Reply(403), Reply(401, {"WWW-Authenticate": 'Basic realm="cdn"'})]
    with proxy.serve(lambda request: expired.pop() if expired else front.forward(request)) as storage:
        demanding_login(front, lambda r: Reply(307, {"Location": f"http://{storage.host}{r.path}?s=s3cret"}))
        sample.check(front.name)
        assert storage.requests and not any("Authorization" in r.headers for r in storage.requests)
        storage.answer = lambda _: Reply(403)
        assert "403" in failure(sample, front.name)


def test_endless_redirects(sample, front):
    front.answer = lambda request: Reply(302, {"Location": request.path})
    assert "redirected more than" in failure(sample, front.name)


@pytest.fixture
def through_proxy(monkeypatch):
    """Sends every request for a remote name to a proxy of the test's own."""

    def use(host):
        monkeypatch.setenv("ALL_PROXY", f"http://{host}")
        transport._client.cache_clear()

    yield use
    transport._client.cache_clear()


def test_https_proxy_and_certificates(
    sample, registry, pushed, certificate, through_proxy, tmp_path, monkeypatch
):
    tls = {"certificate": str(certificate[0]), "key": str(certificate[1])}
    with (
        servers.run_registry(tmp_path, storage=registry.storage, tls=tls) as secure,
        proxy.tunnel_to(secure.host) as tunnel,
    ):
        through_proxy(tunnel.host)
        sample.check(f"{secure.host}/team/app:1")
        assert not tunnel.requests
        assert "SSL_CERT_FILE" in failure(sample, "registry.test/team/app:1")
        sample.check("registry.test/team/app:1", insecure=True)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        through_proxy(tunnel.host)
        sample.check("registry.test/team/app:1")
        assert {request.path for request in tunnel.requests} == {"registry.test:443"}


def test_plain_http_off_loopback(sample, front, through_proxy, docker_config):
    """`front` is the proxy here, so it sees all that would go to the remote names."""

    def answer(request):
        if request.method == "CONNECT":
            return Reply(502)
        if "realm.test" in request.path:
            return Reply(body=b'{"token": "anonymous"}')
        if "/public/" in request.path:
            return front.forward(request)
        return Reply(401, {"WWW-Authenticate": 'Bearer realm="http://realm.test/token"'})

    front.answer = answer
    through_proxy(front.host)
    docker_config(auths={"registry.test": AUTH, front.host: AUTH})
    assert "cannot reach" in failure(sample, "registry.test/public/app:1")
    assert {request.method for request in front.requests} == {"CONNECT"}
    sample.check("registry.test/public/app:1", insecure=True)
    assert "was withheld" in failure(sample, "registry.test/team/app:1", insecure=True)
    assert "needs --insecure" in failure(sample, front.name)
    assert not any("Basic" in request.headers.get("Authorization", "") for request in front.requests)


def on_layer(front, sample, fault):
    front.answer = lambda request: fault(request) if sample.digest in request.path else front.forward(request)


def test_cut_connections_resume(sample, front):
    def cut(request):
        reply = front.forward(request)
        reply.cut_after = 20_000
        return reply

    on_layer(front, sample, cut)
    sample.check(front.name)
    ranges = [request.headers["Range"] for request in front.requests if sample.digest in request.path]
    assert ranges[0] is None and ranges[1].startswith("bytes=20000-") and len(ranges) == 16


def test_a_server_that_ignores_range(sample, front):
    cuts = [None, 200_000, 50_000, 100_000]

    def cut(request):
        reply = front.forward(request, without=["Range"])
        reply.cut_after = cuts.pop() if cuts else 1000
        return reply

    on_layer(front, sample, cut)
    sample.check(front.name)
    message = failure(sample, front.name)
    assert sample.digest in message and "gave up after 6 attempts" in message


def test_a_stall_times_out_and_resumes(sample, front):
    def stall(request):
        reply = front.forward(request)
        if "Range" not in request.headers:
            reply.cut_after, reply.stall = 1000, 3600
        return reply

    on_layer(front, sample, stall)
    with open_image(front.name) as image:
        session = image.layers[0].content.session
        session.transport = transport.Transport(True, False, transport.Patience(0.3, 50, 0))
        assert sha256(stored_bytes(image.layers[0])) == sample.digest


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_passing_and_lasting_failures(sample, front, status):
    front.answer = lambda request: front.forward(request) if len(front.requests) % 3 == 0 else Reply(status)
    sample.check(front.name)
    front.answer = lambda _: Reply(status)
    assert f"answered {status}" in failure(sample, front.name)


def test_retry_after(sample, front, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    waits = ["soon", formatdate(time.time() + 100, usegmt=True), "7"]
    on_layer(front, sample, lambda r: Reply(429, {"Retry-After": waits.pop()}) if waits else front.forward(r))
    sample.check(front.name)
    assert [pause for pause in pauses if pause] == [7, pytest.approx(80, abs=20), 0.004]
    front.answer = lambda _: Reply(429, {"Retry-After": "21600"})
    assert "asks to wait 21600 seconds" in failure(sample, front.name)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(404), "absent"),
        (Reply(body=b"short"), "is cut"),
        (Reply(body=bytes(400_000)), "longer"),
        (Reply(206, {"Content-Range": "bytes 5-9/10"}, b"12345"), "another range"),
    ],
)
def test_a_bad_layer_is_named(sample, front, reply, cause):
    on_layer(front, sample, lambda _: reply)
    with pytest.raises(LayerError, match=f"{sample.digest}.*{cause}"):
        sample.check(front.name)


@pytest.mark.parametrize("kind", ["manifests", "blobs"])
def test_altered_documents(sample, front, kind):
    def alter(request):
        reply = front.forward(request)
        if kind in request.path:
            reply.body = reply.body.replace(b"layers", b"Layers")
        return reply

    front.answer = alter
    assert "cut or altered" in failure(sample, front.name)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<html>", "not valid JSON"),
        (b'{"schemaVersion": 1}', "schema 1"),
        (b" " * (17 << 20), "limit of 16 MB"),
    ],
    ids=["page", "schema-1", "huge"],
)
def test_answers_that_are_no_manifest(sample, front, body, cause):
    front.answer = lambda _: Reply(body=body)
    assert cause in failure(sample, front.name)


def test_challenges():
    header = r'Basic realm="a, \"b\"", BEARER Realm="https://x/t",service=y , scope="r:n:pull,push"'
    assert parse_challenges(header) == {
        "basic": {"realm": 'a, "b"'},
        "bearer": {"realm": "https://x/t", "service": "y", "scope": "r:n:pull,push"},
    }
