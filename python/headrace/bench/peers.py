"""The `peers` figures: headrace.load() beside the other loaders that are installed."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from .. import Cache, _elements, _headers, load, open
from . import files
from .report import Result, Skipped
from .session import Session

FILE_BYTES = 2 << 30
TENSORS = 64
HEADER_ALIGNMENT = 4096

Model = dict[str, Tensor]


def _safetensors(session: Session, size: int, path: str) -> Model:
    from safetensors.torch import load_file

    tensors = load_file(path, session.device)
    # On the CPU it only maps the file.
    return tensors if session.on_gpu else {name: t.clone() for name, t in tensors.items()}


def _kvikio(session: Session, size: int, path: str) -> Model:
    """It reads no headers, so it is told where the tensors are."""
    import kvikio
    import kvikio.defaults

    if kvikio.defaults.get("num_threads") != session.cores:
        kvikio.defaults.set("num_threads", session.cores)
    start, each = os.path.getsize(path) - size, size // TENSORS
    tensors = [torch.empty(each // 4, device=session.device) for _ in range(TENSORS)]
    with kvikio.CuFile(path, "r") as file:
        buffers = tensors if session.on_gpu else [tensor.numpy() for tensor in tensors]
        reads = [file.pread(buffer, each, start + i * each) for i, buffer in enumerate(buffers)]
        for read in reads:
            read.get()
    return {str(i): tensor for i, tensor in enumerate(tensors)}


def _fastsafetensors(session: Session, size: int, path: str) -> Model:
    """Without GPUDirect Storage. Its tensors end with the loader, so they are cloned."""
    import fastsafetensors

    with fastsafetensors.fastsafe_open([path], device=session.device, nogds=True) as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


PEERS = {"safetensors": _safetensors, "kvikio": _kvikio, "fastsafetensors": _fastsafetensors}


def _version(module: str) -> str:
    return str(getattr(sys.modules[module], "__version__", "installed"))


def _verify(device: str, path: str, model: Model) -> None:
    for number in range(TENSORS):
        files.check_rows(torch.tensor([number], device=device), model[str(number)][None])


def _compare(session: Session, result: Result, cold: bool) -> None:
    # KvikIO loads cuFile, which would leave its log in the current folder.
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)
    size = FILE_BYTES // session.shrink
    each = size // TENSORS
    described = [
        _headers.Described(str(number), _elements.named("float32"), (each // 4,), each)
        for number in range(TENSORS)
    ]
    header = _headers.safetensors(described, None, HEADER_ALIGNMENT)
    with contextlib.ExitStack() as stack:
        # cuFile opens a file again by its name, and some loaders insist on the suffix.
        file = stack.enter_context(files.on_disk(session, size, header, ".safetensors"))
        if cold:
            files.require_disk(session, file)
        path = file.path
        cache = stack.enter_context(Cache("16MiB", device=session.device))

        def prepare() -> str:
            if cold:
                file.evict()
            return path

        with open(prepare(), cache=cache, tensor="0") as table:
            result.notes["Headrace"] = "; ".join(table.explain().splitlines()[2:])
        verify = functools.partial(_verify, session.device)
        sides: dict[str, Callable[[str], Model]] = {
            "Headrace": functools.partial(load, device=session.device, framework="torch"),
            "Headrace, with a cache kept": functools.partial(load, cache=cache, framework="torch"),
        }
        ours = list(sides)
        for name, loader in PEERS.items():
            if not importlib.util.find_spec(name):
                result.notes[name] = "absent"
                continue
            side = functools.partial(loader, session, size)
            try:
                verify(path, side(path))
            except Exception as error:  # Each has errors of its own.
                result.notes[name] = f"left out, as it failed: {type(error).__name__}: {error}"
                continue
            sides[name], result.notes[name] = side, _version(name)
        if len(sides) == len(ours):
            raise Skipped("no other loader works here")
        sides[ours[1]](path)
        session.take_turns(result, sides, prepare, verify, "GB/s", lambda s: size / s / 1e9)
    best = max((name for name in sides if name not in ours), key=lambda n: result.series[n].median)
    result.conclude(ours[0], best)
    result.ratio(ours[1], best)
    result.notes["work"] = f"{TENSORS} tensors, {size >> 20} MiB in all"


def page_cache(session: Session, result: Result) -> None:
    _compare(session, result, cold=False)


def disk(session: Session, result: Result) -> None:
    _compare(session, result, cold=True)
