"""Text that comes from an image."""

import re

# Control characters, line separators and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes | bytearray | memoryview) -> str:
    """Decode a name. Every reader uses this, so a name that is not UTF-8 still matches itself."""
    return str(data, "utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Return one line that cannot move the cursor or start another line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
