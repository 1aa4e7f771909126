"""What the CPU kernels of binary codes share. It needs no torch, since a bundle's runtime uses it."""

from typing import Any

from numba.extending import intrinsic


def _popcount(_context: Any, word: Any) -> Any:
    """In the word's own width, so that 32-bit words fill twice as many vector lanes."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


popcount: Any = intrinsic(_popcount)
