"""Swapping tensors' data in and out of a serialised model, without parsing the rest of it."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from onnx_rewrite.storage.spans import Span

MAX_DEPTH = 100  # of messages, as in protobuf's own parser
MARK_SIZE = 32
#: The fields of TensorProto whose encoding is the tensor's plain little-endian bytes.
DATA_FIELDS = {"raw_data": 9, "float_data": 4, "double_data": 10}
#: For each message that can hold a tensor, the fields that lead to one.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "training": {1: "graph", 2: "graph"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {9: "bytes", 4: "floats", 10: "doubles"},
}
_ITEM_SIZES = {"bytes": 1, "floats": 4, "doubles": 8}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_WINDOW, _LONGEST_HEADER = 16 << 10, 20


class WireError(Exception):
    """The bytes are not a message that this reader can walk."""


class Truncated(WireError):
    pass


class TooDeep(WireError):
    pass


class Marks:
    """Short stand-ins for data. They are random, so no model holds one, and text, so they read as finite floats."""

    def __init__(self) -> None:
        self.prefix = os.urandom(12).hex().encode()
        self.spans: dict[bytes, Span] = {}

    def add(self, span: Span) -> bytes:
        mark = b"%s%08x" % (self.prefix, len(self.spans))
        self.spans[mark] = span
        return mark


def cut(model: Span, least: int) -> tuple[bytes, Marks]:
    """The model with a mark in place of all tensor data of `least` bytes or more, which is not read."""
    marks = Marks()
    pieces = _Splicer(model, least, lambda start, end: True, lambda data: Span.of(marks.add(data))).pieces()
    return b"".join(piece.read() for piece in pieces), marks


def paste(skeleton: bytes, marks: Marks) -> list[Span]:
    """The pieces of the model in which each mark is its data again."""
    if not marks.spans:
        return [Span.of(skeleton)]
    places = [skeleton.index(marks.prefix)]
    while len(places) < len(marks.spans):
        places.append(skeleton.index(marks.prefix, places[-1] + MARK_SIZE))

    def marked(start: int, end: int) -> bool:
        return bisect_left(places, start) < bisect_left(places, end)

    return _Splicer(Span.of(skeleton), MARK_SIZE, marked, lambda mark: marks.spans[mark.read()]).pieces()


def delimited(number: int, data: bytes) -> bytes:
    return _encoded(number << 3 | _DELIMITED) + _encoded(len(data)) + data


def total(pieces: Sequence[Span]) -> int:
    return sum(piece.size for piece in pieces)


class _Splicer:
    """Swaps the tensor data that has `least` bytes or more and is `wanted`, and corrects the lengths around it."""

    def __init__(self, model: Span, least: int, wanted: Callable[[int, int], bool], swap: Callable[[Span], Span]):
        self._model, self._least, self._wanted, self._swap = model, least, wanted, swap

    def pieces(self) -> list[Span]:
        return self._message("model", 0, self._model.size, 0)

    def _message(self, kind: str, start: int, end: int, depth: int) -> list[Span]:
        if depth > MAX_DEPTH:
            raise TooDeep
        pieces, done = [], start
        for number, length_at, body, stop in self._long_fields(start, end):
            inner = _ROUTES[kind].get(number)
            if inner is None or (stop - body) % _ITEM_SIZES.get(inner, 1) or not self._wanted(body, stop):
                continue
            if inner in _ITEM_SIZES:
                new = [self._swap(self._model.part(body, stop - body))]
            else:
                new = self._message(inner, body, stop, depth + 1)
            pieces += [self._model.part(done, length_at - done), Span.of(_encoded(total(new))), *new]
            done = stop
        return [*pieces, self._model.part(done, end - done)]

    def _long_fields(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """The number of each long field, and where its length, its body and the next field start."""
        least, short = self._least, min(self._least, 0x80)
        while start < end:
            window = self._model.part(start, min(_WINDOW, end - start)).read()
            at, last = 0, len(window) if start + len(window) == end else len(window) - _LONGEST_HEADER
            try:
                while at < last:
                    # Nearly every field of a large graph is a short node or value_info.
                    if window[at] & 0x87 == _DELIMITED and (size := window[at + 1]) < short:
                        at += size + 2
                        continue
                    tag, length_at = _varint(window, at)
                    if tag & 7 == _DELIMITED:
                        size, body = _varint(window, length_at)
                        at = body + size
                        if size >= least and start + at <= end:
                            yield tag >> 3, start + length_at, start + body, start + at
                    elif tag & 7 == _VARINT:
                        at = _varint(window, length_at)[1]
                    elif tag & 7 in (_FIXED32, _FIXED64):
                        at = length_at + (4 if tag & 7 == _FIXED32 else 8)
                    else:
                        raise WireError
                    if tag < 8:
                        raise WireError
            except IndexError:
                raise Truncated from None
            start += at
        if start > end:
            raise Truncated


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
    raise WireError


def _encoded(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
