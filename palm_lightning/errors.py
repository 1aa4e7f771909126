"""The two errors that are part of the product, as opposed to bugs."""

from collections.abc import Iterator
from contextlib import contextmanager

from palm_lightning.reasons import REASONS


class InputError(Exception):
    """Something the user can fix. The message names the cause and the fix; the CLI exits 2."""


class FailedScan(Exception):
    """A readable photo that can't support a decision. The message says why, and `reason` is a stable code for that."""

    def __init__(self, message: str, reason: str = "no_hand", photo: int | None = None) -> None:
        super().__init__(message)
        self.reason, self.photo = reason, photo

    @classmethod
    def because(cls, reason: str) -> "FailedScan":
        """With that reason's own words. Like every message of a failed scan, they end with no full stop."""
        return cls(". ".join(REASONS[reason]).removesuffix("."), reason)

    @property
    def advice(self) -> str:
        """One sentence that says what to change."""
        return REASONS.get(self.reason, ("", "Take the photo again."))[1]

    def answer(self) -> dict[str, str | int]:
        """What the JSON of a command or of the HTTP API holds."""
        which = {"photo": self.photo} if self.photo else {}
        return {"error": str(self), "reason": self.reason, "advice": self.advice, **which}

    def about(self, name: str, photo: int | None = None) -> "FailedScan":
        """The same failure, naming its photo."""
        return FailedScan(f"{name}: {self}", self.reason, photo)


@contextmanager
def as_photo(number: int) -> Iterator[None]:
    """A scan that fails within it says which of several photos it was. The first has the number 1."""
    try:
        yield
    except FailedScan as error:
        raise error.about(f"photo {number}", number) from error
