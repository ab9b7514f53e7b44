import pytest

from imagelint.errors import ConfigError
from imagelint.globs import globs
from imagelint.policy.load import load_policy, target_names
from tests.support.scene import SYSTEM, Scene

CODECS = """
[[plugins]]
name = "codecs"
title = "codec"
opened_by = ["libplayer.so*"]
files = ["codecs/*.so"]
directories = ["$ORIGIN/codecs"]
effect = "the player stays silent"
selection = { variables = ["CODEC"], names = ["{value}.so"], searched = false }
"""


def test_every_target_loads():
    assert [target.name for target in load_policy(target_names()).targets] == ["aws-efa", "gke", "infiniband"]


@pytest.mark.parametrize(
    "saved", [CODECS.encode(), CODECS.replace("\n", "\r\n").encode("utf-8-sig")], ids=["unix", "windows"]
)
def test_a_new_plugin_system_needs_no_code(tmp_path, saved):
    scene = Scene(tmp_path)
    scene.library(f"{SYSTEM}/libplayer.so.1")
    scene.library(f"{SYSTEM}/codecs/mp3.so", soname=None, needed=["libmad.so.0"])
    scene.env["CODEC"] = "mp3"
    (tmp_path / "codecs.toml").write_bytes(saved)

    assert scene.findings() == []
    (finding,) = scene.scan(policies=[tmp_path / "codecs.toml"]).findings
    assert (finding.severity, finding.effect) == ("error", "the player stays silent")


def test_a_site_can_declare_host_libraries_and_bad_releases(tmp_path):
    scene = Scene(tmp_path)
    scene.program("/usr/bin/app", needed=["libcxi.so.1"])
    scene.library(f"{SYSTEM}/libsolver.so.3.1.4")
    (tmp_path / "site.toml").write_text(
        r"""
        drivers = [{ name = "Slingshot", libraries = [{ names = ["libcxi.so*"] }] }]
        [[families]]
        name = "solver"
        members = ["libsolver.so*"]
        file_version = '\.so\.(.*)'
        known_bad = [{ first = "3.0", last = "3.1", problem = "diverges" }]
        """
    )
    assert scene.findings() == [("missing-library", "error")]
    assert scene.findings(policies=[tmp_path / "site.toml"]) == [("known-bad-version", "warning")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CODECS.replace("opened_by", "opend_by"),
            "plugins[0]: unknown key 'opend_by'; did you mean 'opened_by'?",
        ),
        (
            CODECS.replace("searched = false", 'searched = "no"'),
            "plugins[0].selection.searched: Expected `bool`, got `str`",
        ),
        (
            CODECS + 'flags = ["now"]',
            "plugins[0].flags[0]: Invalid enum value 'now'; expected one of 'global', 'lazy'",
        ),
        (CODECS.replace('title = "codec"', ""), "plugins[0]: Object missing required field `title`"),
        (
            'targets = [{ name = "x", fabrics = ["EFA"] }]',
            "targets[0].fabrics: 'EFA' is not among the fabrics; did you mean 'efa'?",
        ),
        (
            'families = [{ name = "x", members = ["a"], file_version = "(" }]',
            "regular expression in `file_version`",
        ),
        ('families = [{ name = "x", members = ["lib[z-a]"] }]', "families[0]: Expected a glob in `members`"),
        ("# nothing\n", "it defines nothing"),
        ("format = 2", "format: Invalid enum value 2"),
        ("[[plugins]\n", "not valid TOML"),
    ],
)
def test_a_mistake_gets_its_file_key_and_expectation(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_policy([tmp_path / "mine.toml"])
    assert str(caught.value).startswith(f"{tmp_path / 'mine.toml'}: ")
    assert message in str(caught.value)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean 'aws-efa'"):
        load_policy(["aws_efa"])


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("lib*.so", "/usr/lib/libx.so", True),
        ("lib*.so", "/usr/lib/xlibx.so", False),
        ("ucx/*.so", "/opt/ucx/a/b.so", False),
        ("auto/**/*.so", "/perl/auto/x.so", True),
        ("auto/**/*.so", "/perl/auto/A/B/x.so", True),
        ("/usr/*/x", "/opt/usr/lib/x", False),
        ("libstdc++.so.[0-9]", "/libstdc++.so.6", True),
        ("a[!b]", "/ab", False),
    ],
)
def test_globs(glob, path, matches):
    assert globs((glob,)).matches(path) is matches
