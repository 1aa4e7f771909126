"""How the process gets its memory."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def keep_freed_memory() -> None:
    """glibc returns each large array to the kernel, which then zeroes it again for the next step or image."""
    _set({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


def return_freed_memory() -> None:
    """After its first large photo glibc would keep such blocks, so a server would grow with every thread's peak."""
    _set({_M_MMAP_THRESHOLD: 8_000_000, _M_TRIM_THRESHOLD: 32_000_000})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
