"""Saving and loading models."""

import os
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from sklearn.base import BaseEstimator

from granum import __version__
from granum.runtime.errors import GranumError
from granum.store.archive import Archive, manifest_bytes, write_archive
from granum.store.atomic import replacing
from granum.store.packing import Packer
from granum.store.unpacking import Unpacker

FORMAT = "granum-model"
FORMAT_VERSION = 1


class _NewerFormat(GranumError):
    """The file may be sound, but this release cannot tell."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file that holds no code and that every later release opens.

    If the write fails or is interrupted, a file already at `path` stays as it was.

    Examples
    --------
    >>> import tempfile
    >>> import granum as gr
    >>> model = gr.RandomForestClassifier(n_estimators=5).fit([[0], [1], [8], [9]] * 5, ["a", "a", "b", "b"] * 5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gr.save(model, f"{folder}/model.granum")
    ...     gr.load(f"{folder}/model.granum").predict([[9]]).tolist()
    ['b']
    """
    if not isinstance(path, str | os.PathLike):
        raise GranumError(f"save takes the model and then a path; got a {type(path).__name__} as the path.")
    packer = Packer()
    try:
        root = packer.pack(model, "model")
        if not _is_fitted_estimator(model):
            raise GranumError("it is not a fitted estimator. Call fit first")
        contents = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": __version__}
        manifest = manifest_bytes({**contents, "objects": packer.objects, "model": root}, len(packer.arrays))
    except GranumError as error:
        raise GranumError(f"Cannot save this {type(model).__name__}: {error}.") from None
    with replacing(Path(path).expanduser()) as file:
        write_archive(file, manifest, packer.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. It predicts bit for bit as the original did.

    Loading runs no code from the file. A file that is damaged or altered so as to be unusable raises `GranumError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise GranumError(f"load takes the path of a model file; got a {type(path).__name__}.")
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise GranumError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        if not file.seekable() or file.read(4) != b"PK\x03\x04":
            raise GranumError(f"{path} is not a Granum model file. `granum fit` and `granum.save` write them.")
        try:
            return _read_model(file)
        except _NewerFormat as error:
            raise GranumError(f"{path} {error}. Upgrade Granum to open it.") from None
        except MemoryError:
            raise
        except Exception as error:  # whatever an altered value breaks, the cause is the file
            own = isinstance(error, GranumError | zipfile.BadZipFile)
            reason = str(error).rstrip(".") if own else f"{type(error).__name__}: {error}"
            raise GranumError(
                f"{path} is damaged or is not a Granum model file ({reason[:200]}). Copy it again, or fit again."
            ) from error


def _read_model(file: BinaryIO) -> Any:
    archive = Archive(file)
    manifest = archive.manifest()
    if manifest["format"] != FORMAT or type(manifest["version"]) is not int or manifest["version"] < 1:
        raise GranumError("its manifest is of another format")
    writer = f"was written by Granum {manifest['written_by']!s:.30}, and this is {__version__}"
    if manifest["version"] > FORMAT_VERSION:
        raise _NewerFormat(f"has the newer format version {manifest['version']}: it {writer}")
    arrays = archive.arrays()
    try:
        model = Unpacker(manifest["objects"], arrays).unpack(manifest["model"])
    except Exception as error:
        # A later release may add classes, parameters and fields without a new format version.
        if _release(manifest["written_by"]) > _release(__version__):
            raise _NewerFormat(f"holds something that this release does not know: it {writer}") from error
        raise
    if not _is_fitted_estimator(model):
        raise GranumError("it holds no fitted estimator")
    return model


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def _is_fitted_estimator(model: object) -> bool:
    return isinstance(model, BaseEstimator) and any(name.endswith("_") for name in vars(model))
