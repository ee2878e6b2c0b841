"""The large arrays of an emitted module, which are kept in a file beside it: NumPy's .npz, without pickles."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.errors import AdjoinError

SIGNATURE = b"Written by adjoin. Do not edit it."  # the archive's comment


def key_of(array: NDArray[Any]) -> str:
    """Named by its contents, an array cannot be taken for one that another run of `emit` wrote."""
    return hashlib.sha256(f"{array.dtype.str} {array.shape}".encode() + array.tobytes()).hexdigest()[:16]


def packed(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The same arrays always give the same bytes."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.comment = SIGNATURE
        for key in sorted(arrays):
            member = zipfile.ZipInfo(f"{key}.npy")
            member.create_system = 3  # Unix, wherever it is written
            with archive.open(member, "w", force_zip64=True) as file:
                np.save(file, arrays[key], allow_pickle=False)
    return data.getvalue()


def table(module: str, name: str, key: str) -> NDArray[Any]:
    """An array from the file of that name beside the module's."""
    path = Path(module).resolve().with_name(name)
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        reason = "is missing" if isinstance(error, FileNotFoundError) else "does not have them"
        cure = "Keep the two files together, or emit them again."
        raise AdjoinError(f"{Path(module).name} keeps its large arrays in {path}, which {reason}.\n{cure}") from error
