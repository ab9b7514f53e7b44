"""Text that comes from an image."""

import os
import re

# Control characters, line separators and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub's and Azure's runners obey "##[command]" and "##vso[command]" anywhere in a line of the log.
_RUNNER_COMMAND = re.compile(r"#(?=#(?:vso)?\[)")


def decode(data: bytes | bytearray | memoryview) -> str:
    """Decode a name. Every reader uses this, so a name that is not UTF-8 still matches itself."""
    return str(data, "utf-8", "backslashreplace")


def from_system(text: str) -> str:
    """Spell an argument or variable that is not UTF-8 as `decode` does, so that a report can hold it."""
    return decode(os.fsencode(text))


def printable(text: str) -> str:
    """Return one line that cannot move the cursor, start another line or command a CI runner."""
    text = _RUNNER_COMMAND.sub(r"\\x23", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
