import json
import os
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from imagelint.errors import SourceError
from imagelint.image import tags, transport
from tests.robustness.command import scan
from tests.support import proxy
from tests.support.images import OCI, put_blob, tagged, write_index, write_layout
from tests.support.proxy import Reply

LOGIN = proxy.basic("me", "s3cret")


def page(names, link=None):
    return Reply(200, {"Link": link} if link else {}, json.dumps({"name": "app", "tags": names}).encode())


def listed(server):
    return [source.rpartition(":")[2] for source in tags.tagged_sources(f"{server.host}/app")]


@pytest.mark.parametrize(
    "link",
    [
        '</v2/app/tags/list?last={last}&n=2>; rel="next"',
        "<?last={last}>;rel=next",
        '</v2/app/tags/list>; rel="first", <http://{host}/v2/app/tags/list?last={last}>; rel="Next"',
    ],
)
def test_pages_are_followed_through_a_failure(link, monkeypatch):
    monkeypatch.setattr(transport, "PATIENCE", transport.Patience(first_pause=0))
    names = ["1", "2", "latest", f"sha256-{'a' * 64}.sig", f"sha256-{'b' * 64}", "sha256-short", "v3.sig"]

    def answer(request):
        if len(server.requests) == 3:
            return Reply(503)
        (last,) = parse_qs(urlsplit(request.path).query).get("last", [""])
        rest = [name for name in names if name > last]
        return page(rest[:2], link.format(last=rest[1], host=server.host) if rest[2:] else None)

    with proxy.serve(answer) as server:
        assert listed(server) == ["1", "2", "latest", "sha256-short", "v3.sig"]


def test_a_link_to_another_host_is_followed_without_the_login():
    def answer(request):
        if request.headers.get("Authorization") != f"Basic {LOGIN}":
            return Reply(401, {"WWW-Authenticate": 'Basic realm="x"'})
        return page(["1"], f'<http://{other.host}/more>; rel="next"')

    with proxy.serve(answer) as server, proxy.serve(lambda _: page(["2"])) as other:
        (settings := Path(os.environ["DOCKER_CONFIG"])).mkdir()
        (settings / "config.json").write_text(json.dumps({"auths": {server.host: {"auth": LOGIN}}}))
        assert listed(server) == ["1", "2"]
        assert [request.headers.get("Authorization") for request in other.requests] == [None]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: page(["1"], '<?again>; rel="next"'), "in a circle"),
        (lambda _: page([], f'<?{os.urandom(8).hex()}>; rel="next"'), "more than 5"),
        (lambda _: page(list("abcdefghijk")), "limit of 10 tags"),
        (lambda _: page(["../other/manifests/1"]), "not a tag"),
        (lambda _: page(None), "no tagged image"),
        (lambda _: page("1"), "malformed"),
        (lambda _: Reply(body=b"<html>"), "not valid JSON"),
        (lambda _: Reply(404), "no such repository"),
    ],
)
def test_bad_lists(answer, cause, monkeypatch):
    monkeypatch.setattr(tags, "MAX_PAGES", 5)
    monkeypatch.setattr(tags, "MAX_TAGS", 10)
    with proxy.serve(answer) as server, pytest.raises(SourceError, match=cause):
        listed(server)


def test_other_artifacts_and_platforms_are_skipped_aloud(registry, tmp_path):
    chart = tmp_path / "chart"
    config = put_blob(chart, {}, "application/vnd.cncf.helm.config.v1+json")
    layer = put_blob(chart, b"chart", "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}manifest.v1+json",
        "config": config,
        "layers": [layer],
    }
    write_index(chart, [tagged(put_blob(chart, manifest, manifest["mediaType"]), "1")])
    for name in ("mixed:chart", "charts:1"):
        registry.push(chart, name)
    for machine in ("amd64", "arm64"):
        layout = write_layout(tmp_path / machine, [{"a": "b"}], platform=f"linux/{machine}")
        registry.push(layout, f"mixed:{machine}")

    done = scan("--all-tags", f"docker://{registry.host}/mixed", "--platform", "linux/arm64")
    assert (done.status, [image["source"] for image in done.images]) == (
        0,
        [f"registry:{registry.host}/mixed:arm64"],
    )
    assert [remark.split()[1].split(":")[-2] for remark in sorted(json.loads(done.out)["remarks"])] == [
        "amd64",
        "chart",
    ]

    names = ("charts", "absent", "mixed:amd64")
    done = scan(*(f"--all-tags={registry.host}/{name}" for name in names))
    causes = ("not a container image", "no such repository", "without a tag")
    assert done.status == 2
    assert all(cause in image["error"] for cause, image in zip(causes, done.images, strict=True))
