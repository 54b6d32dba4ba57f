"""How deeply JSON is nested, found without parsing it, from masks with one bit for each byte."""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]

_PIECE = 1 << 17
"""Bytes at a time: few enough to stay in the processor's cache."""


def nested_beyond(json: bytes, limit: int) -> bool:
    if b"\\" in json:
        json = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes, opening, closing = _masks(json)
    outside = _outside(quotes)
    opening &= outside
    closing &= outside
    opened = np.bitwise_count(opening)
    change = opened.view(np.int8) - np.bitwise_count(closing).view(np.int8)
    before = np.cumsum(change, dtype=np.int32) - change
    # Only a word that would pass the limit if all its brackets opened first needs a closer look.
    doubtful = np.flatnonzero(before + opened > limit)
    for start in range(0, len(doubtful), 4096):
        words = doubtful[start : start + 4096]
        steps = _bytewise(opening[words]) - _bytewise(closing[words])
        if (before[words] + steps.cumsum(axis=1).max(axis=1) > limit).any():
            return True
    return False


def _masks(json: bytes) -> Bits:
    """Three rows: where the quotes are, the opening brackets, and the closing ones."""
    masks = np.zeros((3, -(-len(json) // 64) * 8), np.uint8)
    whole = np.frombuffer(json, np.uint8)
    for start in range(0, len(json), _PIECE):
        text = whole[start : start + _PIECE]
        folded = text | 0x20  # makes [ and ] into { and }
        for row, marked in enumerate((text == ord('"'), folded == ord("{"), folded == ord("}"))):
            bits = np.packbits(marked, bitorder="little")
            masks[row, start // 8 : start // 8 + len(bits)] = bits
    return masks.view("<u8")


def _outside(quotes: Bits) -> Bits:
    """The bytes after an even number of quotes: a running XOR within each word, then across the words."""
    odd = np.bitwise_count(quotes) & 1
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    begins_inside = np.bitwise_xor.accumulate(odd) ^ odd
    outside: Bits = inside ^ (begins_inside.astype(np.uint64) - 1)
    return outside


def _bytewise(words: Bits) -> NDArray[np.int8]:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.int8).reshape(-1, 64)
