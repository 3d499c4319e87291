"""From a path or an open file to the bytes of a Parquet file, a workbook or UTF-8 text."""

import codecs
import gzip
import io
import mmap
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from granum.runtime.errors import GranumError

Source = str | os.PathLike[str] | IO[bytes] | IO[str]

MOST_UNPACKED_BYTES = 4 << 30

_CHUNK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16
_OTHER_FORMATS = {
    "compressed with something other than gzip": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "an Arrow, NumPy, SQLite or PDF file": rb"ARROW1\0|\x93NUMPY|SQLite format|%PDF-",
}
_OTHER_TEXT_FORMATS = {"HTML or XML": rb"(?i)\s*+<(?:\?xml|!doctype|html)"}

PARQUET, WORKBOOK, ARFF, JSON, SVMLIGHT, TEXT = "Parquet", "a workbook", "ARFF", "JSON", "svmlight", "text"
_PAIR = rb"[ \t]++(?:\d++|qid):[-+\w.]++"
_LINE_END = rb"[ \t]*+(?:#[^\n]*+|\r)?(?:\n|\Z)"
_STARTS = {
    WORKBOOK: rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    ARFF: rb"(?i)(?:\s*+%[^\r\n]*+)*+\s*+@(?:relation|attribute)\s",
    JSON: rb'(?:\s*+(?://|```)[^\n]*+)*+\s*+(?:\[\s*+)?\{\s*+(?:"(?:[^"\\]|\\.)*+"\s*+:|\}\s*+(?:,\s*+)?\{)',
    # A number and a time of day, such as 1 12:30, are not a label and a feature.
    SVMLIGHT: rb"(?:[-+\d.,eE]*+%b)*+[-+\d.,eE]*+(?! +\d\d?:[0-5]\d\r?\n[\d.]+ +\d\d?:[0-5]\d\b)(?:%b)++%b"
    % (_LINE_END.replace(rb"|\Z", b""), _PAIR, _LINE_END),
}


@dataclass(frozen=True)
class Content:
    """The bytes of a source. A plain file is mapped and never copied."""

    data: bytes | mmap.mmap
    file: IO[bytes] | None = None  # holds the same bytes
    encoding: str | None = None  # what the text was in, if not plain UTF-8
    is_ascii: bool = False

    @cached_property
    def form(self) -> str:
        if self.data[:4] == b"PAR1" and (self.data[-4:] == b"PAR1" or b"\0" in self.data[:64]):
            return PARQUET
        return next((form for form, start in _STARTS.items() if re.match(start, self.data[:_HEAD_BYTES])), TEXT)

    def for_polars(self) -> Any:
        """Never a path, which Polars might take for a URL, a pattern or a partitioned data set."""
        if self.file is None:
            return self.data
        self.file.seek(0)
        return self.file

    def holds(self, part: bytes) -> bool:
        return self.data.find(part, 0) >= 0

    def windows(self, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
        """The bytes in pieces that fit the cache, each running `overlap` bytes into the next."""
        text = np.frombuffer(self.data, np.uint8)
        return (text[start : start + _CHUNK_BYTES + overlap] for start in range(0, len(text), _CHUNK_BYTES))


@contextmanager
def opened(source: Source, encoding: str | None) -> Iterator[Content]:
    if isinstance(source, str | os.PathLike):
        with _open(Path(source).expanduser()) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                yield _prepared(Content(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), file), encoding)
            else:
                yield _prepared(Content(file.read()), encoding)
    elif hasattr(source, "read"):
        data = source.read()
        yield _prepared(Content(data.encode()), None) if isinstance(data, str) else _prepared(Content(data), encoding)
    else:
        raise GranumError(f"Expected a path or an open file; got a {type(source).__name__}.")


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb", buffering=0)
    except FileNotFoundError:
        hint = " Only local files are read: download it first." if re.match(r"\w\w+:", str(path)) else ""
        raise GranumError(f"There is no such file.{hint}") from None
    except OSError as error:
        raise GranumError(f"{error.strerror}.") from None


def _prepared(content: Content, encoding: str | None) -> Content:
    if content.data[:2] == b"\x1f\x8b":
        content = Content(_unpacked(content.data))
    if content.form in (PARQUET, WORKBOOK):
        return content
    _refuse(content, _OTHER_FORMATS)
    content = _as_utf8(content, encoding)
    _refuse(content, _OTHER_TEXT_FORMATS)
    return content


def _refuse(content: Content, formats: dict[str, bytes]) -> None:
    head = content.data[:_HEAD_BYTES]
    for description, start in formats.items():
        if re.match(start, head):
            raise GranumError(f"It is {description}. Save the table as CSV or Parquet.")


def _unpacked(data: bytes | mmap.mmap) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                if unpacked.write(chunk) and unpacked.tell() > MOST_UNPACKED_BYTES:
                    raise GranumError(f"It unpacks to more than {MOST_UNPACKED_BYTES >> 30} GiB. Unpack it first.")
    except (OSError, EOFError, zlib.error) as error:
        raise GranumError(f"Its gzip data is damaged or cut short ({error}).") from None
    return unpacked.getvalue()


def _as_utf8(content: Content, encoding: str | None) -> Content:
    """Polars parses UTF-8 in place. All other text is converted first."""
    if encoding is None and (is_ascii := _is_ascii_if_utf8(content)) is not None:
        if content.data[:3] == codecs.BOM_UTF8:
            return Content(content.data[3:], encoding="utf-8-sig")
        return Content(content.data, content.file, is_ascii=is_ascii)
    data = content.data[:]
    if encoding is None:
        from charset_normalizer import from_bytes

        if (best := from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()) is None:
            raise GranumError("It is not text in UTF-8, UTF-16 or Windows-1252. If it is text, pass encoding=NAME.")
        encoding = best.encoding
    try:
        return Content(data.decode(encoding).removeprefix("\ufeff").encode(), encoding=encoding)
    except UnicodeError as error:
        raise GranumError(f"It is not text in the encoding {encoding}: {error}.") from None


def _is_ascii_if_utf8(content: Content) -> bool | None:
    """Whether UTF-8 text is all ASCII; None for anything else."""
    if b"\0" in content.data[:4]:
        return None
    decoder, is_ascii = codecs.getincrementaldecoder("utf-8")(), True
    try:
        for window in content.windows():
            if window.max() > 127 or decoder.getstate()[0]:
                is_ascii = False
                decoder.decode(window.tobytes())
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return None
    return is_ascii
