"""Failures that the user can act on. The command line prints them as one message and exits 2."""

from collections.abc import Collection


class ImagelintError(Exception):
    """imagelint could not do what was asked. The message names the cause."""


class SourceError(ImagelintError):
    """An image could not be found, reached or understood."""


class LayerError(SourceError):
    """A layer is absent, cut, altered or malformed. The message names its digest."""


class UnsuitableImage(SourceError):
    """What a name stands for is sound, but is another kind of artifact or is for another platform."""


class DestinationError(ImagelintError):
    """Output could not be written. Nothing is left half written."""


class ConfigError(ImagelintError):
    """A policy, configuration file, baseline or option is wrong."""


def describe_failure(error: Exception) -> str:
    """Say what went wrong, whatever it was."""
    if isinstance(error, ImagelintError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"this is a bug in imagelint ({type(error).__name__}: {error}); IMAGELINT_DEBUG=1 shows where"


def suggest(word: str, choices: Collection[str]) -> str:
    """Return the end of a message about an unknown word: the nearest choice, or else all of them."""
    import difflib

    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"; did you mean {near[0]!r}?" if near else f"; expected one of {', '.join(sorted(choices))}"
