"""What Headrace needs of NumPy, PyTorch and CuPy.

Each result is allocated by the caller's framework, so its allocator, streams and graphs treat it as
their own. Arrays of any other origin come in through DLPack.
"""

import functools
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy

from . import _elements
from ._elements import Array, DType, Element, Shape
from ._native import CPU


class Framework(ABC):
    name: str

    def __init__(self) -> None:
        self.module: Any = importlib.import_module(self.name)
        self._side_streams: dict[int, Any] = {}

    @abstractmethod
    def dtype(self, element: Element) -> DType:
        """Raises TypeError if the framework has no such type."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, device: int) -> Array: ...

    @abstractmethod
    def arange(self, rows: range, device: int) -> Array: ...

    @abstractmethod
    def adopt(self, value: object, dtype: DType = None) -> Array:
        """Makes one of its own arrays of anything, copying only where it must."""

    @abstractmethod
    def packed(self, array: Array, device: int) -> Array:
        """The array in C order, and on the device if the framework can hold it there."""

    @abstractmethod
    def device_of(self, array: Array) -> int: ...

    @abstractmethod
    def pointer(self, array: Array) -> int: ...

    @abstractmethod
    def to_numpy(self, array: Array) -> Array: ...

    @abstractmethod
    def stream(self, device: int) -> int:
        """The calling thread's current stream."""

    def holds(self, element: Element) -> bool:
        try:
            self.dtype(element)
        except TypeError:
            return False
        return True

    def reaches(self, device: int) -> bool:
        """Whether it can make arrays on the device."""
        return device == CPU

    def is_packed(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def kind(self, array: Array) -> str:
        """NumPy's letter: "b", "i" and "u" are the ones that can index."""
        return str(array.dtype.kind)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def is_capturing(self, device: int) -> bool:
        return False

    def run_beside(self, device: int, enqueue: Callable[[int], None]) -> Callable[[], bool]:
        """Enqueues work on a second stream, after the current one's. Gives a test of its end."""
        raise NotImplementedError(f"{self.name} has no streams")


def _host_array(value: object) -> Array:
    if owner := owner_of(value):
        return owner.to_numpy(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return numpy.from_dlpack(value)
    return value


def _is_on_gpu(value: Array) -> bool:
    cuda, managed = 2, 13  # DLPack's device types
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (cuda, managed)


class NumPy(Framework):
    name = "numpy"

    def dtype(self, element: Element) -> DType:
        return element.numpy_dtype()

    def empty(self, shape: Shape, dtype: DType, device: int) -> Array:
        return numpy.empty(shape, dtype)

    def arange(self, rows: range, device: int) -> Array:
        return numpy.arange(rows.start, rows.stop, rows.step, dtype=numpy.int64)

    def adopt(self, value: object, dtype: DType = None) -> Array:
        return numpy.asarray(_host_array(value), dtype)

    def packed(self, array: Array, device: int) -> Array:
        return numpy.require(array, requirements=("C", "A"))

    def device_of(self, array: Array) -> int:
        return CPU

    def pointer(self, array: Array) -> int:
        return int(array.ctypes.data)

    def to_numpy(self, array: Array) -> Array:
        return array

    def stream(self, device: int) -> int:
        """It has none, so its calls follow the program's other work."""
        return current_streams(device)[0]


class Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        super().__init__()
        torch = self.module
        self._devices: dict[int, Any] = {CPU: torch.device("cpu")}
        # The public call makes an object, which takes longer than launching the kernel.
        self._raw_stream: Callable[[int], int] = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda device: torch.cuda.current_stream(device).cuda_stream,
        )
        self._kinds = {torch.bool: "b"}
        for bits in (8, 16, 32, 64):
            self._kinds[getattr(torch, f"int{bits}")] = "i"
            self._kinds[getattr(torch, f"uint{bits}")] = "u"

    def _device(self, device: int) -> object:
        if device not in self._devices:
            self._devices[device] = self.module.device("cuda", device)
        return self._devices[device]

    def dtype(self, element: Element) -> DType:
        if element.only_numpy is not None or not hasattr(self.module, element.name):
            raise TypeError(f"PyTorch has no {element.name} type")
        return getattr(self.module, element.name)

    def empty(self, shape: Shape, dtype: DType, device: int) -> Array:
        return self.module.empty(shape, dtype=dtype, device=self._device(device))

    def arange(self, rows: range, device: int) -> Array:
        stop = rows.stop if rows else rows.start
        return self.module.arange(rows.start, stop, rows.step, device=self._device(device))

    def adopt(self, value: object, dtype: DType = None) -> Array:
        torch = self.module
        if isinstance(value, torch.Tensor):
            tensor = value
        elif _is_on_gpu(value):
            tensor = torch.from_dlpack(value)
        elif isinstance(value := _host_array(value), numpy.ndarray | numpy.generic):
            array = numpy.require(value, value.dtype.newbyteorder("="), ("C", "A", "W"))
            own = self.dtype(_elements.of_numpy(array.dtype))
            # As bytes, since PyTorch knows nothing of ml_dtypes.
            raw = array.reshape(-1).view(numpy.uint8)
            flat = torch.from_numpy(raw).view(own) if raw.size else torch.empty(0, dtype=own)
            tensor = flat.reshape(array.shape)
        else:
            tensor = torch.as_tensor(value, dtype=dtype, device="cpu")
        if tensor.layout is not torch.strided or not (tensor.is_cuda or tensor.is_cpu):
            raise TypeError(
                f"a tensor must be dense and on the CPU or a GPU, not {tensor.layout} on "
                f"{tensor.device}"
            )
        if tensor.requires_grad:
            tensor = tensor.detach()
        return tensor if dtype is None or tensor.dtype is dtype else tensor.to(dtype)

    def packed(self, array: Array, device: int) -> Array:
        if array.get_device() != device:
            array = array.to(self._device(device))
        return array if self.is_packed(array) else array.resolve_conj().resolve_neg().contiguous()

    def is_packed(self, array: Array) -> bool:
        return bool(array.is_contiguous() and not array.is_conj() and not array.is_neg())

    def device_of(self, array: Array) -> int:
        return int(array.get_device())

    def pointer(self, array: Array) -> int:
        return int(array.data_ptr())

    def to_numpy(self, array: Array) -> Array:
        tensor = self.packed(self.adopt(array), CPU)
        dtype = _elements.of(tensor.dtype).numpy_dtype()
        if not tensor.numel():
            return numpy.empty(tensor.shape, dtype)
        flat = tensor.as_strided((tensor.numel(),), (1,))
        return flat.view(self.module.uint8).numpy().view(dtype).reshape(tensor.shape)

    def stream(self, device: int) -> int:
        if device == CPU or not self.module.cuda.is_initialized():
            return 0
        return self._raw_stream(device)

    def reaches(self, device: int) -> bool:
        return device == CPU or self.module.version.cuda is not None

    def kind(self, array: Array) -> str:
        return self._kinds.get(array.dtype, "f")

    def copy(self, array: Array) -> Array:
        return array.clone()

    def is_capturing(self, device: int) -> bool:
        return bool(self.stream(device) and self.module.cuda.is_current_stream_capturing())

    def run_beside(self, device: int, enqueue: Callable[[int], None]) -> Callable[[], bool]:
        cuda = self.module.cuda
        if device not in self._side_streams:
            self._side_streams[device] = cuda.Stream(device)
        side = self._side_streams[device]
        side.wait_stream(cuda.current_stream(device))
        enqueue(side.cuda_stream)
        has_ended: Callable[[], bool] = side.record_event().query
        return has_ended


class CuPy(Framework):
    name = "cupy"

    def dtype(self, element: Element) -> DType:
        if element.only_numpy is not None:
            raise TypeError(f"CuPy has no {element.name} type")
        return element.numpy_dtype()

    def empty(self, shape: Shape, dtype: DType, device: int) -> Array:
        with self.module.cuda.Device(device):
            return self.module.empty(shape, dtype)

    def arange(self, rows: range, device: int) -> Array:
        with self.module.cuda.Device(device):
            return self.module.arange(len(rows), dtype="int64") * rows.step + rows.start

    def adopt(self, value: object, dtype: DType = None) -> Array:
        cupy = self.module
        if isinstance(value, cupy.ndarray):
            array = value
        elif _is_on_gpu(value):
            owner = owner_of(value)
            array = cupy.from_dlpack(owner.adopt(value) if owner else value)
        else:
            array = cupy.asarray(numpy.asarray(_host_array(value), dtype))
        if dtype is None or array.dtype == dtype:
            return array
        with array.device:
            return array.astype(dtype)

    def packed(self, array: Array, device: int) -> Array:
        if array.device.id == device and array.flags.c_contiguous:
            return array
        with self.module.cuda.Device(device):
            return self.module.asarray(array, order="C")

    def device_of(self, array: Array) -> int:
        return int(array.device.id)

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def stream(self, device: int) -> int:
        return 0 if device == CPU else int(self.module.cuda.get_current_stream(device).ptr)

    def reaches(self, device: int) -> bool:
        return device != CPU

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy()

    def is_capturing(self, device: int) -> bool:
        stream = self.stream(device)
        return bool(stream and self.module.cuda.runtime.streamIsCapturing(stream))

    def run_beside(self, device: int, enqueue: Callable[[int], None]) -> Callable[[], bool]:
        cuda = self.module.cuda
        with cuda.Device(device):
            if device not in self._side_streams:
                self._side_streams[device] = cuda.Stream(non_blocking=True)
            side = self._side_streams[device]
            side.wait_event(cuda.get_current_stream().record())
            enqueue(side.ptr)
            event = side.record()
        return lambda: bool(event.done)


_FRAMEWORKS: dict[str, type[Framework]] = {"torch": Torch, "cupy": CuPy, "numpy": NumPy}
_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "numpy": "ndarray"}
_owners: dict[type, Framework | None] = {}


@functools.cache
def named(name: str) -> Framework:
    if name not in _FRAMEWORKS:
        raise ValueError(f"the framework is {name!r}, not one of {', '.join(_FRAMEWORKS)}")
    return _FRAMEWORKS[name]()


def imported() -> list[Framework]:
    """Those that the program uses, in order of preference. Headrace imports none but NumPy."""
    return [
        named(name) for name, kind in _ARRAY_CLASSES.items() if hasattr(sys.modules.get(name), kind)
    ]


def owner_of(value: object) -> Framework | None:
    kind = type(value)
    if kind not in _owners:
        owners = (
            f for f in imported() if issubclass(kind, getattr(f.module, _ARRAY_CLASSES[f.name]))
        )
        _owners[kind] = next(owners, None)
    return _owners[kind]


def choose(name: str | None, device: int, elements: set[Element]) -> Framework:
    """The framework for results that no argument decides."""
    if name is None:
        able = (f for f in imported() if f.reaches(device) and all(map(f.holds, elements)))
        framework = next(able, named("numpy"))
    elif not (framework := named(name)).reaches(device) and name != "numpy":
        raise ValueError(f"{name} cannot make arrays on the {'CPU' if device == CPU else 'GPU'}")
    for element in elements:
        framework.dtype(element)
    return framework


def current_streams(device: int) -> list[int]:
    """The calling thread's current stream in each framework, the default stream last."""
    streams = {f.stream(device) for f in imported() if not isinstance(f, NumPy)}
    return sorted(streams or {0}, reverse=True)


def is_capturing(device: int) -> bool:
    return device != CPU and any(framework.is_capturing(device) for framework in imported())
