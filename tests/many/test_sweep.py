import json
import os
import shutil
import signal
import weakref

import msgspec
import pytest

import imagelint as library
from imagelint.many import records, sweep
from imagelint.review import Review
from tests.robustness.command import (
    POOL,
    SCAN,
    SECONDS,
    children,
    faulty_sample,
    finish,
    imagelint,
    patience,
    scan,
    started,
    wait_for,
)
from tests.support.images import File, blob_file, read_layout, write_docker_archive, write_layout
from tests.support.proxy import Reply


def test_each_image_gets_the_report_that_it_gets_alone(fleet):
    for layout, result in zip(fleet.layouts, fleet.results, strict=True):
        assert json.loads(msgspec.json.encode(library.scan(layout))) == {"source": str(layout), **result}
    assert [len(result["findings"]) for result in fleet.results[:4]] == [2, 1, 1, 2]


@pytest.mark.parametrize("cache", [[], ["--no-cache"], ["--cache-dir", "/dev/null"], ["--cache-size", "0"]])
def test_each_layer_is_downloaded_once(fleet, front, cache):
    count = 3 if cache else 20
    sources = [f"registry:{front.repository}:{number:02}" for number in range(count)]
    done = scan(*(sources if cache else ["--all-tags", front.repository]), "--jobs", 2, *cache, prelude=POOL)
    results = dict(zip((image["source"] for image in done.images), done.results, strict=True))
    assert (done.status, results) == (1, dict(zip(sources, fleet.results, strict=False)))
    assert {front.downloads()[digest] for number in range(count) for digest in fleet.digests(number)} == {1}


def test_batches_share_layers_and_reports_and_keep_no_analysis(fleet, front, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH", 2)
    monkeypatch.setattr(records, "IN_MEMORY", 1)
    trees = []

    class Watched(Review):
        def of_inspection(self, inspection):
            assert not any(tree() for tree in trees)
            trees.append(weakref.ref(inspection.shipped))
            return super().of_inspection(inspection)

    sources = [f"{front.repository}:0{number}" for number in (0, 0, 1, 2, 0, 1)]
    images = sweep.sweep(sources, Watched(), {"cache": False, "jobs": 1}).images
    assert [(image.source, image.error) for image in images] == [(source, None) for source in sources]
    assert len(trees) == 3 and front.downloads()[fleet.digests(0)[0]] == 1


def test_a_file_that_is_read_again_is_read_once_for_all(registry, front, tmp_path):
    base, env = faulty_sample()
    late = {"etc/ld.so.conf": "include /odd/name\n", "odd/name": File("/opt/lib\n")}
    for number in range(3):
        layout = write_layout(tmp_path / str(number), [*base, late, {"n": str(number)}], env=env)
        registry.push(layout, f"late:{number}")
    digest = read_layout(layout)[1]["layers"][-2]["digest"]
    for cache, downloads in ((["--no-cache"], 2), ([], 4), ([], 4)):
        assert scan("--all-tags", f"{front.host}/late", "--jobs", 1, *cache).status == 1
        assert front.downloads()[digest] == downloads


def test_a_bad_image_fails_alone_and_never_looks_clean(fleet, tmp_path):
    clean = write_layout(tmp_path / "clean", [{"a": "b"}])
    sources = [tmp_path / "absent\x1b.tar", fleet.layouts[1], "registry:me:s3cret@127.0.0.1:1/app", clean]
    report = tmp_path / "report.json"
    done = imagelint("scan", *sources, "--fail-on", "never", "--format", f"json={report}")
    absent, faulty, refused, healthy = json.loads(report.read_text())["images"]
    assert done.status == 2 and "s3cret" not in done.out + done.err + report.read_text()
    assert "no such file" in absent["error"] and absent["unchecked"][0]["reason"] == absent["error"]
    assert "cannot hold a password" in refused["error"] and "cannot hold a password" in done.err
    assert (faulty["findings"], healthy["error"]) == (fleet.results[1]["findings"], None)
    assert done.out.count("not scanned: ") == 2 and "\x1b" not in done.out + done.err
    assert done.out.endswith(
        f"{fleet.layouts[1]}: 1 error\n4 images: 2 not scanned, 1 with errors, 1 clean\n"
    )
    assert imagelint("scan", clean, clean).status == 0


@pytest.mark.parametrize("bad_first", [True, False])
def test_an_altered_copy_of_a_shared_layer_fails_only_its_own_image(fleet, tmp_path, bad_first):
    bad = shutil.copytree(fleet.layouts[1], tmp_path / "bad")
    digest = fleet.digests(1)[0]
    blob_file(bad, digest).write_bytes(blob_file(bad, digest).read_bytes()[::-1])
    order = 1 if bad_first else -1
    altered, sound = scan(*[bad, fleet.layouts[1]][::order]).results[::order]
    assert f"{digest} does not match" in altered["error"] and sound == fleet.results[1]


def test_a_shared_layer_that_a_registry_lacks_is_asked_for_once(fleet, front):
    digest = fleet.digests(0)[0]
    front.answer = lambda request: Reply(404) if digest in request.path else front.forward(request)
    *remote, local = scan(*(f"{front.repository}:0{n}" for n in range(4)), fleet.layouts[0]).results
    assert all(digest in image["error"] for image in remote) and front.downloads()[digest] == 1
    assert local == fleet.results[0]


def test_a_bug_in_one_analysis_spares_the_rest(fleet):
    class Flawed(Review):
        def of_inspection(self, inspection):
            assert inspection.image.source.endswith("1"), "oops"
            return super().of_inspection(inspection)

    first, second = sweep.sweep([str(path) for path in fleet.layouts[:2]], Flawed(), {"jobs": 1}).images
    assert "bug in imagelint (AssertionError: oops" in first.error and second.findings


def test_every_kind_of_source_with_mounts_and_variables(fleet, docker, tmp_path):
    layers, env = faulty_sample()
    (tmp_path / "root/usr").mkdir(parents=True)
    packed = shutil.make_archive(tmp_path / "packed", "gztar", fleet.layouts[3])
    saved = write_docker_archive(tmp_path / "saved.tar", layers, env=env)
    sources = [tmp_path / "root", packed, saved, "docker:" + docker.load(fleet.layouts[0], "fleet:0")]
    options = ["--mount", f"{tmp_path}/root:/mnt", "--env", "LD_PRELOAD=/absent.so", "--no-cache"]
    together = scan(*sources, *options, "--jobs", 2, prelude=POOL).images
    assert together == [scan(source, *options).images[0] for source in sources]


def test_a_killed_worker_s_layer_is_read_again(fleet, front):
    digest, victims = fleet.digests(0)[0], []

    def answer(request):
        if digest in request.path and not victims:
            victims.extend(wait_for(lambda: children(process)))
            for victim in victims:
                os.kill(victim, signal.SIGKILL)
        return front.forward(request)

    front.answer = answer
    sources = [f"{front.repository}:0{number}" for number in range(4)]
    with started(*SCAN, *sources, "--jobs", 2, prelude=POOL + patience()) as process:
        assert finish(process).results == fleet.results[:4]
    assert victims


def test_ctrl_c_does_not_wait_for_a_stalled_manifest(front):
    front.answer = lambda _: Reply(body=b"{}", cut_after=0, stall=10 * SECONDS)
    with started(
        *SCAN, f"{front.repository}:00", f"{front.repository}:01", prelude=patience(10 * SECONDS)
    ) as process:
        wait_for(lambda: len(front.requests) == 2)
        process.send_signal(signal.SIGINT)
        assert finish(process).status == 130


def test_a_file_of_sources_as_people_save_it(fleet, tmp_path):
    one, two = (str(layout) for layout in fleet.layouts[:2])
    text = f"\ufeff# nightly\r\n\r\n  {one}\t# the old one\r\n{two} "
    (tmp_path / "list").write_text(text, encoding="utf-8")
    done = scan(two, "--from", tmp_path / "list", "--from", "-", text=text)
    assert [image["source"] for image in done.images] == [two, one, two, one, two]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"# none\n", "names no image"), ("a\n".encode("utf-16"), "not UTF-8"), (None, "No such file")],
)
def test_a_bad_file_of_sources(tmp_path, content, cause):
    if content:
        (tmp_path / "list").write_bytes(content)
    scan("--from", tmp_path / "list").refused(str(tmp_path / "list"), cause)


def test_no_source_at_all():
    scan().refused("Give a SOURCE")
