"""The container of a model file: a zip of one JSON manifest and numbered `.npy` members."""

import json
import math
import os
import sys
import zipfile
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.memory import aligned_zeros
from granum.runtime.threads import checkpoint, parallel_map

MOST_MANIFEST_BYTES = 256 << 20
MOST_ARRAYS = 1_000_000

_MANIFEST = "manifest.json"
_READ_BYTES = 1 << 19  # checksummed and copied while still in the cache
_WRITE_BYTES = 1 << 24
_PARALLEL_BYTES = 1 << 22
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether the bytes of an array of this type are all there is to it."""
    if dtype.names is not None:
        return dtype.itemsize > 0 and all(is_plain(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biufUSMm" and dtype.itemsize > 0


def manifest_bytes(manifest: dict[str, Any], n_arrays: int) -> bytes:
    """The manifest as it is stored, if the file would be within the limits that loading sets."""
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode()
    _check_limits(len(text), n_arrays)
    return text


def _check_limits(manifest_size: int, n_arrays: int) -> None:
    if manifest_size > MOST_MANIFEST_BYTES:
        raise GranumError(f"its manifest has {manifest_size:,} bytes and the limit is {MOST_MANIFEST_BYTES:,}")
    if n_arrays > MOST_ARRAYS:
        raise GranumError(f"it has {n_arrays:,} arrays and the limit is {MOST_ARRAYS:,}")


def write_archive(file: BinaryIO, manifest: bytes, arrays: list[Array]) -> None:
    # Members carry no time stamp, so one model always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                _write_array(member, array)


def _write_array(member: IO[bytes], array: Array) -> None:
    header = npy.header_data_from_array_1_0(array)
    npy.write_array_header_1_0(member, header)
    content = array.ravel("F" if header["fortran_order"] else "C").view(np.uint8)
    for start in range(0, len(content), _WRITE_BYTES):
        member.write(content[start : start + _WRITE_BYTES].data)


class Archive:
    """An open model file. Nothing is compressed, so it can never ask for more memory than its own size."""

    def __init__(self, file: BinaryIO) -> None:
        self._size = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)

    def manifest(self) -> Any:
        if _MANIFEST not in self._zip.NameToInfo:
            raise GranumError("it has no manifest")
        entry = self._stored(_MANIFEST)
        _check_limits(entry.file_size, 0)
        return json.loads(self._zip.read(entry))

    def arrays(self) -> list[Array]:
        n_arrays = len(self._zip.filelist) - 1
        _check_limits(0, n_arrays)
        entries = [self._stored(f"{number}.npy") for number in range(n_arrays)]
        if sum(entry.file_size for entry in entries) > self._size:
            raise GranumError("its members claim more bytes than the file has")
        if self._size < _PARALLEL_BYTES:
            return [self._read_array(entry) for entry in entries]
        return parallel_map(self._read_array, entries)

    def _stored(self, name: str) -> zipfile.ZipInfo:
        entry = self._zip.getinfo(name)
        if entry.compress_type != zipfile.ZIP_STORED or entry.compress_size != entry.file_size:
            raise GranumError(f"its member {name} is compressed")
        return entry

    def _read_array(self, entry: zipfile.ZipInfo) -> Array:
        with self._zip.open(entry) as member:  # checks the CRC as it reaches the last byte
            shape, fortran_order, dtype = _HEADER_READERS[npy.read_magic(member)](member)
            size = entry.file_size - member.tell()
            if not is_plain(dtype) or min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != size:
                raise GranumError(f"its member {entry.filename} is not an array of the type and shape that it declares")
            content = aligned_zeros(size, np.uint8)
            for start in range(0, size, _READ_BYTES):
                checkpoint()
                content[start : start + _READ_BYTES].data[:] = member.read(_READ_BYTES)
        return native_array(content, dtype).reshape(shape, order="F" if fortran_order else "C")


def native_array(content: Array, dtype: np.dtype[Any]) -> Array:
    """Bytes as values in this machine's byte order, if they are values of that type at all."""
    array = content.view(dtype).astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "b" and content.max(initial=0) > 1:
        raise GranumError("an array of booleans holds other values")
    if dtype.kind == "U" and array.view(np.uint32).max(initial=0) > sys.maxunicode:
        raise GranumError("an array of text holds invalid characters")
    return array
