"""Returning freed memory to the operating system."""

import ctypes
from contextlib import suppress


def release_free_memory() -> None:
    """Release the pages that glibc's allocator retains. With another C library, do nothing."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
