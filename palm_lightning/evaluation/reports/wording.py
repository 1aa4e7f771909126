"""Figures as text."""

from collections.abc import Sequence


def percent(rate: float | None) -> str:
    """Enough digits to tell 99.95% from 100%, and 0.004% from 0."""
    if rate is None:
        return "–"
    return f"{100 * rate:.3f}%" if 0 < min(rate, 1 - rate) < 0.001 else f"{100 * rate:.2f}%"


def threshold_text(threshold: float | None) -> str:
    """Nine digits identify a float32. With fewer, a copied threshold could accept the score it must reject."""
    return "–" if threshold is None else f"{threshold:.9g}"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)
