"""Decompress one LZF block piecewise. In one call, the library takes three times its size.

A block is a sequence of tokens: literal runs, and references to the last 8 KiB of output. A piece
that ends at a token's boundary is a valid block once that output is prepended as literal runs.
"""

from collections.abc import Iterator
from typing import BinaryIO

MAX_COMPRESSION_RATIO = 88  # A 3-byte reference expands to at most 264 bytes.
PIECE_SIZE = 1 << 20  # compressed bytes

_HISTORY_SIZE, _MAX_RUN_SIZE, _SEARCH_SIZE = 8192, 32, 2048  # bytes


def decompress_pieces(file: BinaryIO, compressed_size: int, size: int) -> Iterator[bytes]:
    """Yield the `size` bytes in the next `compressed_size` of `file`, or raise ValueError."""
    import lzf  # installed with pypcd4

    pending, history = bytearray(), b""
    for start in range(0, compressed_size, PIECE_SIZE):
        pending += file.read(min(PIECE_SIZE, compressed_size - start))
        is_last = start + PIECE_SIZE >= compressed_size
        if not (end := len(pending) if is_last else _find_token_boundary(pending)):
            continue
        runs = [history[i : i + _MAX_RUN_SIZE] for i in range(0, len(history), _MAX_RUN_SIZE)]
        block = b"".join([*(bytes([len(run) - 1]) + run for run in runs), pending[:end]])
        del pending[:end]
        output = lzf.decompress(block, len(history) + min(size + 1, MAX_COMPRESSION_RATIO * end))
        if output is None or (size := size - len(output) + len(history)) < 0:
            raise ValueError("the LZF block is longer than declared")
        yield output[len(history) :]
        history = output[-_HISTORY_SIZE:]
    if size:
        raise ValueError("the LZF block is shorter than declared")


def _find_token_boundary(data: bytearray) -> int:
    """Return the start of a token near the end of `data`, or 0 if none is certain.

    Some token starts in any window of the longest token's size. Where the parses from all offsets
    of such a window have merged, they therefore agree with the true one.
    """
    start = max(len(data) - _SEARCH_SIZE, 0)
    offsets = set(range(start, start + _MAX_RUN_SIZE + 1))
    while (offset := min(offsets)) < len(data):
        if len(offsets) == 1:
            return offset
        offsets.remove(offset)
        control = data[offset]  # a run's size minus 1, or 3 bits of a reference's length
        offsets.add(offset + (control + 2 if control < _MAX_RUN_SIZE else 2 + (control >> 5 == 7)))
    return 0
