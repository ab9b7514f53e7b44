"""How long work tells the user that it is going on."""


class Progress:
    """Hears about long work. This base class stays silent."""

    def begin(self, label: str, total_bytes: int | None = None) -> None:
        """Start a phase, which ends the one before it."""

    def advance(self, byte_count: int) -> None:
        """Count bytes done in the current phase."""

    def end(self) -> None:
        """End the current phase."""

    def say(self, message: str) -> None:
        """Tell the user something that should stay on screen."""


SILENT = Progress()
