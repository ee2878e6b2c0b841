"""Puts an emitted module on disk, with its data file. Nothing is replaced but plain files that adjoin wrote."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from adjoin.compiler.driver.generate import Emitted
from adjoin.runtime import tables
from adjoin.runtime.codegen.stored import write_whole
from adjoin.runtime.errors import AdjoinError

# Old files have no version, and an editor may have changed the ends of the lines.
HEADER = re.compile(
    rb"(\xef\xbb\xbf)?# Written by adjoin( \d[\w.+!]*)?\. Do not edit it\.\r?\n"
    rb"# To change it, change the source and run:\r?\n# adjoin emit\s"
)


def data_file(output: Path) -> Path:
    target = output.resolve()
    return target.with_name(f"{target.name.removesuffix('.py')}.data.npz")


def save(output: Path, emitted: Emitted) -> None:
    try:
        module, data = _replaceable(output, _is_module), data_file(output)
        if emitted.tables:
            # The data is as private as the module that would otherwise hold it.
            old = _replaceable(data, _is_data)
            mode, like = _mode(module) & _mode(old) & 0o666, module or old
            write_whole(data.resolve(), tables.packed(emitted.tables), like and (mode, like))
        write_whole(output.resolve(), emitted.text.encode(), module and (_mode(module), module))
        if not emitted.tables and data.is_file() and _is_data(data):
            data.unlink()
    except OSError as error:
        raise AdjoinError(f"cannot write {output}: {error.strerror}") from None


def _mode(status: os.stat_result | None) -> int:
    return 0o777 if status is None else stat.S_IMODE(status.st_mode)


def _replaceable(path: Path, is_own: Callable[[Path], bool]) -> os.stat_result | None:
    """The status of the file, if there is one. An empty one has nothing to lose."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise AdjoinError(f"{path} is not a plain file, so it is left as it is. Without -o, the module is printed.")
    if status.st_size and not is_own(path):
        cure = "Choose another name, or delete it."
        raise AdjoinError(f"{path} was not written by adjoin, so it is left as it is. {cure}")
    return status


def _is_module(path: Path) -> bool:
    with path.open("rb") as file:
        return HEADER.match(file.read(200)) is not None


def _is_data(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(tables.SIGNATURE), 0))
        return file.read() == tables.SIGNATURE


def is_current(output: Path, emitted: Emitted) -> bool:
    """The header may have another version, or spell the command in another way."""

    def code(text: str) -> str:
        return text.partition("\n\n")[2]

    if not output.is_file() or code(output.read_text(encoding="utf-8-sig", errors="replace")) != code(emitted.text):
        return False
    data = data_file(output)
    return not emitted.tables or data.is_file() and data.read_bytes() == tables.packed(emitted.tables)
