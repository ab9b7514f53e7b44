"""Outside CI, a test that needs a system tool which is not installed is skipped. In CI it fails."""

import os
import re
import shutil

import pytest

# .ci/run installs all of these.
TOOLS = """
    aarch64-linux-gnu-as aarch64-linux-gnu-gcc actionlint apptainer as bwrap chromedriver chromium dash
    db_load docker docker-registry dockerd dot gcc ld ldconfig micromamba mksquashfs mmdebstrap musl-gcc
    openssl patchelf pigz podman powerpc-linux-gnu-as qemu-aarch64-static rpm rpmbuild skopeo umoci unshare
    unsquashfs zstd
"""


def require(tool):
    """Return a tool's path, failing as a subprocess would if it is not there."""
    if path := shutil.which(tool):
        return path
    raise FileNotFoundError(2, "not installed", tool)


def require_root():
    if os.geteuid() != 0:
        raise PermissionError(1, "needs another user", "root")


def _missing_tool(error):
    while error:
        if isinstance(error, FileNotFoundError | PermissionError):
            name = re.sub(r".*/", "", str(error.filename))
            if name in (*TOOLS.split(), "root"):
                return name
        error = error.__cause__ or error.__context__
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if (
        report.failed
        and not os.environ.get("CI")
        and (tool := _missing_tool(call.excinfo and call.excinfo.value))
    ):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"needs {tool}; see .ci/run")
    return report
