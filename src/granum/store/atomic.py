"""Writing a file so that it is either whole or as it was before."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from granum.runtime.errors import GranumError


def check_writable(path: Path) -> None:
    """Refuse now what `replacing` would refuse after the work is done."""
    if path.is_dir():
        raise GranumError(f"Cannot write {path}: it is a folder. Name a file.")
    folder = Path(os.path.realpath(path)).parent
    if not path.exists() and not folder.is_dir():
        raise GranumError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise GranumError(f"Cannot write {path}: permission denied.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error.

    A symbolic link is followed and stays. A file that is replaced keeps its permissions. A pipe or a device cannot be
    replaced, so it is written directly.
    """
    try:
        check_writable(path)
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with _draft_of(Path(os.path.realpath(path))) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GranumError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _draft_of(final: Path) -> Iterator[BinaryIO]:
    old = final.stat() if final.exists() else None
    draft = final.with_name(f".granum-{secrets.token_hex(8)}.tmp")
    mode = 0o666 if old is None else 0o600  # the draft of a private file is never readable by others
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _inherit_access(draft, old)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _inherit_access(draft: Path, old: os.stat_result) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(draft, old.st_uid, -1)
        try:
            os.chown(draft, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # those rights were meant for another group
    with suppress(OSError):  # some file systems have no permissions
        draft.chmod(mode)
