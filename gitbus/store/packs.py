"""A batch of objects as one pack and its index, so that it costs two flushes however large it is."""

import hashlib
import itertools
import struct
import zlib
from collections.abc import Collection

from gitbus.format.objects import Object

INDEX_BYTES_EACH = 28
_KINDS = {"commit": 1, "tree": 2, "blob": 3}
# Deflating a short commit costs as much as signing it and saves little. Repacking makes deltas later.
_STORE_BELOW_BYTES = 2048


def deflate(data: bytes) -> bytes:
    if len(data) >= _STORE_BELOW_BYTES:
        return zlib.compress(data, 1)
    lengths = struct.pack("<HH", len(data), len(data) ^ 0xFFFF)
    return b"\x78\x01\x01" + lengths + data + zlib.adler32(data).to_bytes(4, "big")


def build(objects: Collection[Object]) -> tuple[str, bytes, bytes]:
    """Return the pack's name, the pack and its version 2 index. The objects must total under 2 GiB."""
    parts = [b"PACK" + struct.pack(">II", 2, len(objects))]
    offset, entries = len(parts[0]), []
    for item in objects:
        entry = _entry_header(item) + deflate(item.data)
        entries.append((bytes.fromhex(item.id), zlib.crc32(entry), offset))
        parts.append(entry)
        offset += len(entry)
    pack = b"".join(parts)
    checksum = hashlib.sha1(pack).digest()
    ids, checks, offsets = zip(*sorted(entries), strict=True)
    starting_with = [0] * 256
    for object_id in ids:
        starting_with[object_id[0]] += 1
    fan_out = itertools.accumulate(starting_with)
    tables = struct.pack(">257I", 2, *fan_out) + b"".join(ids) + struct.pack(f">{2 * len(ids)}I", *checks, *offsets)
    index = b"\xfftOc" + tables + checksum
    return checksum.hex(), pack + checksum, index + hashlib.sha1(index).digest()


def _entry_header(item: Object) -> bytes:
    size = len(item.data)
    header = bytearray([_KINDS[item.kind] << 4 | size & 0x0F])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)
