"""How a template of `CorrespondenceMatcher` is laid out. It needs no torch, since a bundle's runtime reads it."""

from typing import Any

BITS, BYTES = 128, 16  # of a descriptor
CELLS = 32  # along a side of the gallery's grid
SIDE, POINTS = 16, 256  # the probe's points are every other cell
REGIONS = 4  # along a side, for the embedding
EMBEDDING = REGIONS**2 * BITS

KERNEL = "correspondences-1"  # bundles store it. If any score ever changes, so must this name


def split_templates(templates: Any) -> tuple[Any, Any, Any]:
    """N×1024×16 cells, N×views×256×16 points and N×views×2×256 weights, from a uint8 array or tensor.

    A point's first weight is its worth as evidence, out of 255, and its second is its handicap.
    """
    first_point = EMBEDDING + CELLS**2 * BYTES
    views = (templates.shape[1] - first_point) // (POINTS * (BYTES + 2))
    first_weight = first_point + views * POINTS * BYTES
    return (
        templates[:, EMBEDDING:first_point].reshape(-1, CELLS**2, BYTES),
        templates[:, first_point:first_weight].reshape(-1, views, POINTS, BYTES),
        templates[:, first_weight:].reshape(-1, views, 2, POINTS),
    )
