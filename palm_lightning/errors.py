"""The two errors that are part of the product, as opposed to bugs."""


class InputError(Exception):
    """Something the user can fix. The message names the cause and the fix; the CLI exits 2."""


class FailedScan(Exception):
    """A readable photo that can't support a decision. The message says why, and `reason` is a stable code for that."""

    def __init__(self, message: str, reason: str = "no_hand") -> None:
        super().__init__(message)
        self.reason = reason

    def about(self, name: str) -> "FailedScan":
        """The same failure, naming its photo."""
        return FailedScan(f"{name}: {self}", self.reason)
