"""Find and repair shared-library conflicts in container images."""

from typing import TYPE_CHECKING

from imagelint.errors import ImagelintError
from imagelint.version import __version__

if TYPE_CHECKING:
    from imagelint.api import fix, scan

__all__ = ["ImagelintError", "__version__", "fix", "scan"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `imagelint --help` and worker processes start quickly.
    if name not in ("fix", "scan"):
        raise AttributeError(f"module 'imagelint' has no attribute {name!r}")
    from imagelint import api

    return getattr(api, name)
