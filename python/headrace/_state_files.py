"""An optimizer's state for one table: a second table of the same cache, in a file beside the first.

The files are TABLE.state0.npy, TABLE.state1.npy and so on. Each optimizer starts a new one of
zeros, which is removed when it closes. A process that is killed leaves its files to the next.
"""

import contextlib
import errno
import functools
import itertools
import os
import stat

from . import _opening
from ._elements import DType
from ._native import Name, encode
from ._replacing import Replacement
from ._table import Table


def _stem(table: Table, folder: Name | None) -> str:
    if folder is not None:
        name = "table" if table._path is None else os.path.basename(table._path)
        return os.path.join(os.path.realpath(os.fsdecode(folder)), name)
    if table._path is None:
        raise ValueError(
            f"{table} is not an ordinary file, so its optimizer's state cannot go beside it; "
            "name a folder for that with state_folder="
        )
    return table._path


def _remove_if_abandoned(path: str) -> None:
    try:
        with Replacement(encode(path)), contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    except OSError as error:
        if error.errno != errno.EBUSY:  # Another optimizer is writing it.
            raise


def _adopt(table: Table, state: Table) -> Table:
    state._store.after_closing = functools.partial(_remove_if_abandoned, str(state._path))
    table._states.add(state)
    return state


def start(table: Table, columns: int, dtype: DType, folder: Name | None) -> Table:
    """Returns a state of zeros."""
    stem = _stem(table, folder)
    for number in itertools.count():
        _remove_if_abandoned(path := f"{stem}.state{number}.npy")
        with contextlib.suppress(FileExistsError):
            state = _opening.create(path, (len(table), columns), dtype, cache=table.cache)
            break
    if table._path is not None:  # The state tells as much as the table does.
        os.chmod(path, stat.S_IMODE(os.stat(table._path).st_mode) & 0o666)
    return _adopt(table, state)
