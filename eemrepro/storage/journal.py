"""An append-only log of finished splits, from which an interrupted run resumes."""

import logging
import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from ..utils.arrays import Array

logger = logging.getLogger(__name__)

# The dtype, the shape and the data.
_StoredArray = tuple[str, list[int], bytes]


class SplitResult(NamedTuple):
    """Of one split, or of all: then `metrics` gain a first axis, and `row_totals` are summed."""

    metrics: dict[str, Array]
    row_totals: dict[str, Array]  # 0 for the rows that were not tested


class Journal:
    """A header line that identifies the run, then each result's length, CRC and compressed data."""

    def __init__(self, file: BinaryIO, identity: object) -> None:
        """`file` is open for reading and appending. Results of another `identity` are discarded."""
        self._file = file
        self._header = msgspec.json.encode(identity, order="sorted") + b"\n"
        file.seek(0)
        first_line = file.readline()
        self.count, valid_size = 0, 0
        if first_line == self._header:
            valid_size = len(first_line)
            for _ in self._iter_records():
                self.count, valid_size = self.count + 1, file.tell()
        elif first_line.endswith(b"\n"):
            logger.info(
                "The unfinished splits are of another version or run, so this one restarts."
            )
        file.truncate(valid_size)
        if not valid_size:
            self._append(self._header)

    def read_results(self) -> Iterator[SplitResult]:
        return map(_decode_result, self._iter_records())

    def append_result(self, result: SplitResult) -> SplitResult:
        payload = _encode_result(result)
        self._append(len(payload).to_bytes(4) + zlib.crc32(payload).to_bytes(4) + payload)
        return result

    def _append(self, content: bytes) -> None:
        self._file.write(content)
        self._file.flush()

    def _iter_records(self) -> Iterator[bytes]:
        """Stop at the first record that a kill or a full disk truncated."""
        file_size = self._file.seek(0, os.SEEK_END)
        self._file.seek(len(self._header))
        while length := int.from_bytes(self._file.read(4)):
            crc, payload = self._file.read(4), self._file.read(min(length, file_size))
            if len(payload) < length or zlib.crc32(payload).to_bytes(4) != crc:
                return
            yield payload


def _encode_result(result: SplitResult) -> bytes:
    stored = [
        {name: (array.dtype.str, array.shape, array.tobytes()) for name, array in arrays.items()}
        for arrays in result
    ]
    return zlib.compress(msgspec.msgpack.encode(stored), 1)


def _decode_result(payload: bytes) -> SplitResult:
    stored = msgspec.msgpack.decode(zlib.decompress(payload), type=list[dict[str, _StoredArray]])
    metrics, row_totals = (
        {
            name: np.frombuffer(data, dtype).reshape(shape)
            for name, (dtype, shape, data) in arrays.items()
        }
        for arrays in stored
    )
    return SplitResult(metrics, row_totals)
