"""EXIF blocks, which are TIFFs without pixels, edited so that every other byte stays where it is.

Pillow decodes each tag and writes it anew. That garbles text outside ASCII, cuts IPTC short, and
moves a maker note, whose own offsets then point at other data.
"""

import mmap
import struct
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

PREFIX = b"Exif\0\0"  # before the block in a JPEG
BYTE, SHORT, LONG, RATIONAL, UNDEFINED = 1, 3, 4, 5, 7
_SIZES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8), start=1))  # of each type's values
_INTEGERS = {SHORT: "H", LONG: "I", 13: "I", 16: "Q", 18: "Q"}  # the types of an offset
_EMPTY = b"II*\0\0\0\0\0"
_BIG_TIFF = 43
_SIDES, _ORIENTATION, _THUMBNAIL = (256, 257), 274, (513, 514)
_DETAILS, _GPS, _INTEROP = 34665, 34853, 40965
_CHILDREN = {0: (_DETAILS, _GPS), _DETAILS: (_INTEROP,)}
_MAKER_NOTE, _DETAIL_SIDES = 37500, (40962, 40963)
_LONGEST_GAP = 1 << 15  # to leave before a maker note; a JPEG holds twice this in all

Values = bytes | tuple[int, ...]


class _Field(NamedTuple):
    kind: int
    length: int  # in values
    entry: int  # offsets in the block
    value: int

    @property
    def end(self) -> int:
        return self.value + self.length * _SIZES.get(self.kind, 0)


class _Reader:
    """Damaged and cut-off entries are passed over."""

    def __init__(self, data: bytearray | mmap.mmap) -> None:
        self.data = data
        self.order = ">" if data[:2] == b"MM" else "<"
        big = self.get("H", 2) == _BIG_TIFF
        self._count, self._word, self._width = ("Q", "Q", 8) if big else ("H", "I", 4)
        self.first = self.get(self._word, self._width)

    def get(self, code: str, at: int) -> int:
        inside = at + struct.calcsize(code) <= len(self.data)
        return int(struct.unpack_from(self.order + code, self.data, at)[0]) if inside else 0

    def number(self, field: _Field | None) -> int:
        if field is None or field.kind not in _INTEGERS:
            return 0
        return self.get(_INTEGERS[field.kind], field.value)

    def entries(self, directory: int) -> range:
        start, step = directory + struct.calcsize(self._count), 4 + 2 * self._width
        count = min(self.get(self._count, directory), (len(self.data) - start) // step)
        return range(start, start + step * count, step)

    def fields(self, directory: int) -> dict[int, _Field]:
        found = {}
        for entry in self.entries(directory) if directory else ():
            kind, length = self.get("H", entry + 2), self.get(self._word, entry + 4)
            field = _Field(kind, length, entry, entry + 4 + self._width)
            if field.end - field.value > self._width:
                field = field._replace(value=self.get(self._word, field.value))
            if field.end <= len(self.data):
                found[self.get("H", entry)] = field
        return found


class _Block(_Reader):
    data: bytearray

    def __init__(self, data: bytes) -> None:
        super().__init__(bytearray(data if data[:4] in (b"II*\0", b"MM\0*") else _EMPTY))

    def put(self, at: int, code: str, *values: int) -> None:
        packed = struct.pack(self.order + code, *values)
        self.data[at : at + len(packed)] = packed

    def append(self, data: bytes) -> int:
        self.data += bytes(len(self.data) % 2) + data
        return len(self.data) - len(data)

    def entry(self, tag: int, kind: int, values: Values) -> bytes:
        if not isinstance(values, bytes):
            values = struct.pack(f"{self.order}{len(values)}{_INTEGERS.get(kind, 'I')}", *values)
        head = struct.pack(self.order + "HHI", tag, kind, len(values) // _SIZES[kind])
        if len(values) > 4:
            values = struct.pack(self.order + "I", self.append(values))
        return head + values.ljust(4, b"\0")

    def directory(self, entries: Mapping[int, bytes]) -> int:
        listed = b"".join(entries[tag] for tag in sorted(entries))
        return self.append(struct.pack(self.order + "H", len(entries)) + listed + bytes(4))

    def copy(self, source: _Reader, directory: int, parent: int, skip: Collection[int]) -> int:
        entries = {}
        for tag, field in sorted(source.fields(directory).items(), key=_maker_note_first):
            if tag in _CHILDREN.get(parent, ()):
                child = self.copy(source, source.number(field), tag, ())
                entries[tag] = self.entry(tag, LONG, (child,))
            elif field.kind in _SIZES and tag not in skip:
                if tag == _MAKER_NOTE and field.value < _LONGEST_GAP:
                    self.data = self.data.ljust(field.value, b"\0")
                values = bytes(source.data[field.value : field.end])
                entries[tag] = self.entry(tag, field.kind, values)
        return self.directory(entries)


def _maker_note_first(item: tuple[int, _Field]) -> bool:
    return item[0] not in (_DETAILS, _MAKER_NOTE)


def of_tiff(path: Path, skip: Collection[int]) -> bytes:
    """Copy a TIFF's tags into a block, with a maker note at its old offset where that is near."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        source = _Reader(data)
        block = _Block(b"MM\0*\0\0\0\0" if source.order == ">" else _EMPTY)
        block.put(4, "I", block.copy(source, source.first, 0, skip))
    return bytes(block.data)


def upright(stored: bytes) -> bytes:
    """Reset the orientation, and erase the thumbnail, which shows the old picture."""
    block = _Block(stored)
    if not (fields := block.fields(block.first)):
        return b""
    if _ORIENTATION in fields:
        block.put(fields[_ORIENTATION].entry + 2, "HIHH", SHORT, 1, 1, 0)
    link = block.entries(block.first).stop
    second = block.fields(block.get("I", link))
    block.put(link, "I", 0)
    start, length = (block.number(second.get(tag)) for tag in _THUMBNAIL)
    end = block.data.rfind(b"\xff\xd9", start, start + length) + 2
    if block.data.startswith(b"\xff\xd8", start) and start < end:
        block.data[start:end] = bytes(end - start) if end < len(block.data) else b""
    return bytes(block.data)


def sized(stored: bytes, size: tuple[int, ...]) -> bytes:
    """Correct the width and height, where the block gives them."""
    block = _Block(stored)
    main = block.fields(block.first)
    details = block.fields(block.number(main.get(_DETAILS)))
    for fields, tags in ((main, _SIDES), (details, _DETAIL_SIDES)):
        for tag, side in zip(tags, size, strict=True):
            if tag in fields:
                block.put(fields[tag].entry + 2, "HII", LONG, 1, side)
    return bytes(block.data)


def tiff_header(
    stored: bytes, skip: Collection[int], tags: Mapping[int, tuple[int, Values]], pointer: int
) -> bytes:
    """Return the block with a new first directory, in which the tag `pointer` points at its end."""
    block = _Block(stored)
    entries = {
        tag: bytes(block.data[field.entry : field.entry + 12])
        for tag, field in block.fields(block.first).items()
        if tag not in skip
    }
    entries |= {tag: block.entry(tag, *value) for tag, value in tags.items()}
    first = block.directory(entries | {pointer: block.entry(pointer, LONG, (0,))})
    block.put(4, "I", first)
    block.put(block.fields(first)[pointer].value, "I", len(block.data))
    return bytes(block.data)
