"""The container of every saved file: a zip of `header.json` and of raw, little-endian arrays.

The header holds the format's name and version, each array's type and shape, and the format's own
fields. Nothing in it can run code, and the zip's checksums cover every byte that is read.
"""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..plan import Array

__all__ = ["Archive", "Format"]

_HEADER = "header.json"
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_CONTENT_FAULTS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


class Archive(NamedTuple):
    """A file's contents. What they mean is for its format to check."""

    version: int
    fields: dict[str, Any]
    arrays: dict[str, Array]

    def array(self, name: str, dtype: type, ndim: int = 1) -> Array:
        """An array that must be there, with this type and number of axes."""
        array = self.arrays[name]
        if array.dtype != dtype or array.ndim != ndim:
            raise ValueError(f"{name} is not {ndim}-dimensional {np.dtype(dtype)}")
        return array


class Format(NamedTuple):
    """A kind of file, such as `"world"`, and the version that is written. All before it open."""

    name: str
    version: int

    def save(
        self, path: str | os.PathLike[str], fields: Mapping[str, Any], arrays: Mapping[str, Array]
    ) -> None:
        """Write a file whole or not at all: a failure leaves what was at the path as it was."""
        little = {name: x.astype(x.dtype.newbyteorder("<")) for name, x in arrays.items()}
        header = {
            "format": f"suchthat.{self.name}",
            "version": self.version,
            "arrays": {name: [x.dtype.str, x.shape] for name, x in little.items()},
            "fields": fields,
        }
        members = {_HEADER: json.dumps(header).encode()}
        members |= {f"{name}.bin": x.tobytes() for name, x in little.items()}
        target = Path(path).resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    for name, content in members.items():  # undated, so equal files are equal
                        archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def load(self, path: str | os.PathLike[str]) -> Iterator[Archive]:
        """Read a file. A fault that the block meets in its contents is reported as damage."""
        with Path(path).open("rb") as file:
            with self._blaming(path):
                archive = zipfile.ZipFile(file)
                header = json.loads(archive.read(_HEADER))
                name, version = header["format"], header["version"]
                if type(version) is not int or version < 1:
                    raise ValueError(f"its version is {version!r}")
            if name != f"suchthat.{self.name}":
                raise ValueError(f"{path} holds a {name!s:.60}, not a suchthat.{self.name}.")
            if version > self.version:
                raise ValueError(
                    f"{path} has format version {version}, and this suchthat reads up to "
                    f"{self.version}. Upgrade suchthat to open it."
                )
            with self._blaming(path):
                arrays = {name: _array(archive, name, *x) for name, x in header["arrays"].items()}
                yield Archive(version, dict(header["fields"]), arrays)

    @contextmanager
    def _blaming(self, path: str | os.PathLike[str]) -> Iterator[None]:
        try:
            yield
        except (*_ZIP_FAULTS, *_CONTENT_FAULTS) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{path} is damaged, or is not a saved {self.name}: {cause}. Save or copy it again."
            ) from error


def _array(archive: zipfile.ZipFile, name: str, kind: str, shape: list[int]) -> Array:
    if (dtype := np.dtype(kind)).kind not in "biuf":
        raise ValueError(f"{name} is not an array of numbers")
    flat = np.frombuffer(archive.read(f"{name}.bin"), dtype)
    return flat.reshape(shape).astype(dtype.newbyteorder("="))
