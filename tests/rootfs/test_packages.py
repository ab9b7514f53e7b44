import json
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.index.model import CaptureRules
from imagelint.rootfs.managers.dpkg import compare_versions
from imagelint.rootfs.packages import PACKAGE_FILES, Package, Packages
from tests.index.layers import stored, tree_of
from tests.support.images import Symlink


def packages_of(files):
    return Packages(tree_of(files, rules=CaptureRules(PACKAGE_FILES)))


def stanza(name, **fields):
    fields = {"Package": name, "Status": "install ok installed", "Version": "1.0-1", **fields}
    return "".join(f"{key.replace('_', '-')}: {value}\n" for key, value in fields.items()) + "\n"


def test_dpkg_through_merged_usr_and_diversions():
    packages = packages_of(
        {
            "lib": Symlink("usr/lib"),
            "usr/lib/a.so": b"a",
            "usr/lib/b.so": b"b",
            "usr/lib/b.so.real": b"b",
            "var/lib/dpkg/status": stanza("a", Architecture="amd64") + stanza("b"),
            "var/lib/dpkg/info/a:amd64.list": "/.\n/usr\n/lib/a.so\n/lib/b.so\n/lib/deleted\n",
            "var/lib/dpkg/info/b.list": "/lib/b.so\n",
            "var/lib/dpkg/diversions": "/lib/b.so\n/lib/b.so.real\nb\n",
        }
    )
    (owner,) = packages.owners("/usr/lib/a.so")
    assert owner[:3] == ("dpkg", "a", "1.0-1")
    assert packages.files(owner) == ["/usr/lib/a.so", "/usr/lib/b.so.real"]
    assert [package.name for package in packages.owners("/usr/lib/b.so")] == ["b"]
    assert packages.owners("/opt/a.so") == []


def test_distroless():
    home = "var/lib/dpkg/status.d"
    files = {"lib/a b": b"a", f"{home}/a": "Package: a\nVersion: 2", f"{home}/a.md5sums": "00  lib/a b\n"}
    assert packages_of(files).owners("/lib/a b") == [Package("dpkg", "a", "2")]


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({}, True),
        ({"Depends": "absent | b:any (>= 1.0~rc1),\n virtual, numbered (= 3)"}, True),
        ({"Depends": "b (>> 1.0-1)"}, False),
        ({"Depends": "virtual (>= 1)"}, False),
        ({"Pre_Depends": "removed"}, False),
    ],
)
def test_dpkg_dependencies(fields, met):
    status = stanza("a", **fields) + stanza("b", Provides="virtual, numbered (= 3)")
    packages = packages_of(
        {"var/lib/dpkg/status": status + stanza("removed", Status="deinstall ok config-files")}
    )
    assert packages.dependencies_met(Package("dpkg", "a", "1.0-1")) is met
    assert packages.dependencies_met(Package("dpkg", "unknown", "1")) is None


versions = st.from_regex(r"([01]:)?[01][019a~+.]{0,3}(-[01a~]{1,2})?", fullmatch=True)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(versions, versions)
def test_versions_compare_as_in_dpkg(left, right):
    relation = {-1: "lt", 0: "eq", 1: "gt"}[compare_versions(left, right)]
    subprocess.run(["dpkg", "--compare-versions", left, relation, right], check=True)


def test_apk():
    database = (
        "P:a\nV:1-r0\nD:so:libb.so.1 !c /bin/a\nF:bin\nR:a\n\nP:b\nV:2\np:so:libb.so.1=1.0\nD:absent>=1\n\n"
    )
    packages = packages_of({"bin/a": b"a", "lib/apk/db/installed": database})
    assert packages.owners("/bin/a") == [Package("apk", "a", "1-r0")]
    assert packages.dependencies_met(Package("apk", "a", "1-r0")) is True
    assert packages.dependencies_met(Package("apk", "b", "2")) is False


def test_conda_and_pip_keep_environments_apart():
    files = {}
    for prefix in "one", "two":
        record = {"name": "a", "version": "1", "files": ["lib/a.so"], "depends": ["__glibc >=2.17", "a >=1"]}
        files[f"{prefix}/conda-meta/a-1-0.json"] = json.dumps(record)
        files[f"{prefix}/conda-meta/damaged.json"] = "{"
        files[f"{prefix}/lib/python3.12/site-packages/b_c-2.0.dist-info/RECORD"] = '"../../../bin/b,c",,\r\n'
        files |= {f"{prefix}/lib/a.so": b"a", f"{prefix}/bin/b,c": b"b"}
    packages = packages_of(files)
    (conda,), (pip,) = packages.owners("/two/lib/a.so"), packages.owners("/two/bin/b,c")
    assert (conda[:3], pip[:3]) == (("conda", "a", "1"), ("pip", "b-c", "2.0"))
    assert (packages.files(conda), packages.files(pip)) == (["/two/lib/a.so"], ["/two/bin/b,c"])
    assert (packages.dependencies_met(conda), packages.dependencies_met(pip)) == (True, None)


def test_a_large_database_is_read_only_when_no_other_knows_the_file():
    layer = stored({"var/lib/rpm/Packages": bytes(5 << 20), "a": b"a", "a-1.dist-info/RECORD": "a,,\n"})
    packages = packages_of(layer)
    assert (len(packages.owners("/a")), layer.content.opened) == (1, 1)
    assert (packages.owners("/b"), layer.content.opened) == ([], 2)


SPEC = """
Name: tool
Version: 1.2
Release: 3
Summary: A test
License: none
BuildArch: noarch
Requires: tool-data
%description
%package data
Summary: A test
Requires: absent
%description data
%install
mkdir -p %{buildroot}/opt; touch %{buildroot}/opt/tool %{buildroot}/opt/data
%files
/opt/tool
%files data
/opt/data
"""


@pytest.fixture(scope="module")
def rpm_databases(tmp_path_factory):
    home = tmp_path_factory.mktemp("rpm")
    (home / "tool.spec").write_text(SPEC)

    def run(*command, **options):
        subprocess.run(command, cwd=home, check=True, capture_output=True, **options)

    run("rpmbuild", "-bb", "--dbpath", home / "unused", "-D", f"_topdir {home}", "tool.spec")
    run("rpm", "-i", "--dbpath", home / "sqlite", "--justdb", "--nodeps", *home.glob("RPMS/*/*.rpm"))
    # Debian's rpm writes only SQLite. The same headers go into the other two forms.
    with closing(sqlite3.connect(home / "sqlite/rpmdb.sqlite")) as database:
        rows = database.execute("SELECT hnum, blob FROM Packages").fetchall()
    dump = "".join(f" {number:08x}\n {blob.hex()}\n" for number, blob in rows)
    header = "VERSION=3\nformat=bytevalue\ntype=hash\ndb_pagesize=512\nHEADER=END\n"
    run("db_load", "Packages", input=f"{header}{dump}DATA=END\n", text=True)
    slots, blobs = struct.pack("<4sIII16x", b"RpmP", 0, 1, 1), b""
    for number, blob in rows:
        record = struct.pack("<4sIII", b"BlbS", number, 1, len(blob)) + blob + bytes(16 + -len(blob) % 16)
        slots += struct.pack("<4sIII", b"Slot", number, (4096 + len(blobs)) // 16, len(record) // 16)
        blobs += record
    (home / "Packages.db").write_bytes(slots + (b"Slot" + bytes(12)) * (256 - len(slots) // 16) + blobs)
    return home


@pytest.mark.parametrize("file", ["sqlite/rpmdb.sqlite", "Packages.db", "Packages"])
def test_rpm(rpm_databases, file):
    path = rpm_databases / file
    files = {"opt/tool": b"t", "opt/data": b"d", f"var/lib/rpm/{path.name}": path}
    packages = packages_of(files)
    (tool,), (data,) = packages.owners("/opt/tool"), packages.owners("/opt/data")
    assert (tool[:3], packages.files(data)) == (("rpm", "tool", "1.2-3"), ["/opt/data"])
    assert (packages.dependencies_met(tool), packages.dependencies_met(data)) == (True, False)
    for length in 3, 20, 700:
        files[f"var/lib/rpm/{path.name}"] = path.read_bytes()[:length]
        assert packages_of(files).owners("/opt/tool") == []
