"""Reads the scalars in a TensorBoard event file.

The file is a row of records: a length in 8 bytes, its checksum in 4, an Event in protobuf's wire format,
and its checksum in 4. Field numbers are those of event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from ..files import Json
from . import LONGEST_LINE, bookmark

EVENT_STEP, EVENT_SUMMARY = 2, 5
VALUE_TAG, VALUE_SIMPLE, VALUE_TENSOR = 1, 2, 8
TENSOR_TYPE, TENSOR_SHAPE, TENSOR_CONTENT = 1, 2, 4
TENSOR_FORMATS = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 0), 9: ("<q", 0)}  # and the field of listed values
PLACEHOLDER = ("hp_metric", -1)  # Lightning writes it so that TensorBoard shows the hyperparameters


@functools.lru_cache(maxsize=1024)
def _checksum(data: bytes) -> int:
    """The masked CRC-32C that records use."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise ValueError("not a varint")


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with a whole number or the bytes that it holds."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            value, at = _varint(message, at)
            yield key >> 3, value
        else:
            size, at = _varint(message, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            yield key >> 3, message[at : at + size]
            at += size


def _unpack(layout: str, data: bytes) -> float:
    """A float32 gets no more digits than it has: 0.1, and not 0.10000000149."""
    value: float = struct.unpack(layout, data)[0]
    return float(f"{value:.7g}") if layout == "<f" else value


def _scalar(value: dict[int, Any]) -> float | None:
    if VALUE_SIMPLE in value:
        return _unpack("<f", value[VALUE_SIMPLE])
    tensor = dict(_fields(value.get(VALUE_TENSOR, b"")))
    if tensor.get(TENSOR_TYPE) not in TENSOR_FORMATS or tensor.get(TENSOR_SHAPE):
        return None
    layout, listed = TENSOR_FORMATS[tensor[TENSOR_TYPE]]
    data = tensor.get(TENSOR_CONTENT) or tensor.get(listed)
    return _unpack(layout, data) if data else None


def _row(event: bytes) -> Json:
    fields, row = dict(_fields(event)), {}
    for _, packed in _fields(fields.get(EVENT_SUMMARY, b"")):
        value = dict(_fields(packed))
        tag, scalar = value.get(VALUE_TAG, b"").decode(errors="replace"), _scalar(value)
        if scalar is not None and (tag, scalar) != PLACEHOLDER:
            row[tag] = scalar
    step = int(fields.get(EVENT_STEP, 0))
    return {"step": step - (step >> 63 << 64), **row} if row else {}


def read(file: BinaryIO, mark: Json) -> Iterator[Json]:
    """The rows after the bookmark. A record that is not whole yet is left for the next time."""
    end = file.seek(0, 2)
    bookmark.go_to(file, mark)
    offset = file.tell()
    while len(header := file.read(12)) == 12:
        size, checksum = struct.unpack("<QI", header)
        if checksum != _checksum(header[:8]) or offset + size + 16 > end:
            break
        try:
            row = _row(file.read(size)) if size <= LONGEST_LINE else {}  # larger ones are graphs and videos
        except (ValueError, LookupError, TypeError, AttributeError, struct.error):
            row = {}
        offset = file.seek(offset + size + 16)
        if row:
            yield row
    bookmark.move(file, mark, offset)
