"""Platforms such as linux/arm64/v8, compared as container runtimes compare them."""

from __future__ import annotations

import platform as host
import re
from typing import NamedTuple

from imagelint.errors import ConfigError
from imagelint.text import printable

_ALIASES = {
    "x86_64": ("amd64", ""),
    "x86-64": ("amd64", ""),
    "aarch64": ("arm64", ""),
    "i386": ("386", ""),
    "i686": ("386", ""),
    "armhf": ("arm", "v7"),
    "armv7l": ("arm", "v7"),
    "armel": ("arm", "v6"),
    "armv6l": ("arm", "v6"),
    "ppc64el": ("ppc64le", ""),
}
_DEFAULT_VARIANTS = {"amd64": "v1", "arm64": "v8", "arm": "v7"}
_SYSTEMS = ("linux", "windows", "darwin", "freebsd")


class Platform(NamedTuple):
    os: str
    architecture: str
    variant: str

    @classmethod
    def of(cls, os: str, architecture: str, variant: str = "") -> Platform:
        architecture, implied = _ALIASES.get(architecture.lower(), (architecture.lower(), ""))
        variant = variant.lower() or implied or _DEFAULT_VARIANTS.get(architecture, "")
        return cls(os.lower() or "linux", architecture, f"v{variant}" if variant[:1].isdigit() else variant)

    @classmethod
    def parse(cls, text: str) -> Platform:
        """Read OS/ARCH[/VARIANT]. The system may be left out."""
        parts = text.strip().lower().split("/")
        if parts[0] not in _SYSTEMS:
            parts.insert(0, "linux")
        if not 2 <= len(parts) <= 3 or not all(re.fullmatch(r"[\w.-]+", part) for part in parts):
            raise ConfigError(f"{text!a} is not a platform; write it like linux/amd64 or linux/arm/v7")
        return cls.of(*parts)

    @classmethod
    def default(cls) -> Platform:
        return cls.of("linux", host.machine())

    @property
    def level(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall("[0-9]{1,9}", self.variant)))

    def runs(self, other: Platform) -> bool:
        """A machine runs images of its own variant and of lower ones."""
        return self[:2] == other[:2] and other.level <= self.level

    def __str__(self) -> str:
        implied = self.architecture != "arm" and self.variant == _DEFAULT_VARIANTS.get(self.architecture)
        return printable("/".join(self[:2] if implied or not self.variant else self))
