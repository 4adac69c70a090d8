"""Embedding and EmbeddingBag."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _proxy, _restoring, _training
from . import _torch_ops as ops
from ._bag_sums import sum_bags
from ._contributions import TYPES, members
from ._table import Table

# A table's key in a state dict. Helpers match entries to parameters, so its proxy has that name.
SNAPSHOT = "snapshot"

_Self = TypeVar("_Self", bound="_Lookup")


def _may_be_derived(weights: Tensor) -> bool:
    """`requires_grad` does not show a tangent, nor what vmap() has wrapped."""
    return (
        (weights.requires_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or (not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active())
    )


class _Lookup(torch.nn.Module):
    """`proxy` is the parameter that stands for a writable table of floats, and otherwise None. It
    has the table's `requires_grad` and `grad`, but none of its values."""

    proxy: torch.nn.Parameter | None
    _weight: _proxy.Weight

    def __init__(self, table: Table, padding_idx: int | None) -> None:
        super().__init__()
        self._table = own = self._own_rows(table)
        if own.ndim != 2 or not own.nbytes:
            raise ValueError(f"the table must have two dimensions, and no empty one: {table.shape}")
        self.embedding_dim = table.shape[1]
        if padding_idx is not None and not -len(table) <= padding_idx < len(table):
            raise ValueError(f"padding_idx is {padding_idx}, but the table has {len(table)} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % len(table)
        self._key = own._key
        self._row = ops.row_like(own)
        trainable = own.writable and self._row.dtype in TYPES
        proxy = vars(self)["proxy"] = _training.of(own).proxy if trainable else None
        self.register_parameter(SNAPSHOT, proxy)
        vars(self)["_weight"] = None if proxy is None else _proxy.Weight.like(proxy, table.shape)
        if proxy is not None and not proxy.requires_grad:
            proxy.has_inherited_freeze = True

    @staticmethod
    def _own_rows(table: object) -> Table:
        if (sharding := getattr(table, "_sharding", None)) and (
            sharding.size > 1 or not isinstance(table, Table)
        ):
            raise TypeError("a sharded table needs the modules of headrace.distributed")
        if not isinstance(table, Table):
            raise TypeError(f"expected a table from headrace.open(), not {type(table).__name__}")
        return table

    @property
    def table(self) -> Table:
        return self._table

    @property
    def num_embeddings(self) -> int:
        return len(self.table)

    @property
    def weight(self) -> torch.nn.Parameter:
        """It is there so that code which sets each module's weight is refused, and skips none."""
        if self.proxy is None:
            raise AttributeError("weight")
        if self._weight.shape[0] != len(self.table):  # The table has grown.
            vars(self)["_weight"] = _proxy.Weight.like(self.proxy, self.table.shape)
        return self._weight

    def reset_parameters(self) -> None:
        if self.proxy is not None:
            raise RuntimeError(_proxy.refusal("reset_parameters()"))

    def __setattr__(self, name: str, value: Tensor | torch.nn.Module) -> None:
        if name not in ("weight", "proxy", SNAPSHOT) or not isinstance(value, Tensor):
            super().__setattr__(name, value)
        elif _training.table_of(value) is not self._table:
            raise AttributeError(
                f"the module would go on using its table, whatever its {name}. Write rows with "
                "module.table[:] = rows, and tie modules by building them on one table"
            )

    @contextlib.contextmanager
    def _without_proxy(self) -> Iterator[None]:
        """For PyTorch to treat as usual whatever else a subclass or its user has added."""
        parameters = self._parameters
        self._parameters = {k: v for k, v in parameters.items() if k != SNAPSHOT}
        try:
            yield
        finally:
            parameters.update(self._parameters)
            self._parameters = parameters

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """.to() and .half() cannot move or convert a table, so its proxy stays as it is too."""
        with self._without_proxy():
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        """Tracers ask for the variables themselves, and have no use for a snapshot."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and self._table.writable:
            snapshot = _restoring.snapshot_once(self.table)
            destination[prefix + SNAPSHOT] = self._snapshot_entry(snapshot)

    def _snapshot_entry(self, snapshot: int) -> Tensor:
        return torch.tensor(snapshot, device="cpu")

    def _snapshot_in(self, entry: Tensor) -> int | None:
        return int(entry) if entry.numel() == 1 else None

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        reports = (missing_keys, unexpected_keys, error_msgs)
        with self._without_proxy():
            super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *reports)
        own, plain = prefix + SNAPSHOT, prefix + "weight"
        if not self._table.writable:
            taken = own if self._compare(state_dict.get(own), error_msgs) else None
        elif own in state_dict:
            self._load_snapshot(taken := own, state_dict[own], *reports)
        elif isinstance(weight := state_dict.get(plain), Tensor):
            self._load_weight(taken := plain, weight, *reports)
        else:
            missing_keys.append(taken := own)
        unexpected_keys[:] = [key for key in unexpected_keys if key != taken]

    def _compare(self, given: object, errors: list[str]) -> bool:
        """Returns whether that is a snapshot of the read-only table, which must then be at it."""
        if not isinstance(given, Tensor) or given.dtype is not torch.int64 or given.numel() != 1:
            return False
        try:
            self._table._prepare_restore(int(given))
        except KeyError:
            return False
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                return False
            if error.errno != errno.EROFS:
                raise
            errors.append(f'{error.strerror}. Open it with mode="r+" to load this state dict')
        return True

    def _load_weight(self, key: str, weight: Tensor, *reports: list[str]) -> None:
        """That of PyTorch's own module."""
        if weight.shape == self.table.shape:
            _restoring.write_with_the_rest(self._table, self._own_part(weight), *reports)
        else:
            reports[-1].append(f"size mismatch for {key}: {tuple(weight.shape)}, for {self.table}")

    def _own_part(self, weight: Tensor) -> Tensor:
        return weight

    def _load_snapshot(self, own: str, given: object, *reports: list[str]) -> None:
        *_, error_msgs = reports
        if not isinstance(given, Tensor) or given.dtype is not torch.int64:
            error_msgs.append(f"{own} must be the tensor of int64 that state_dict() gave")
        elif (snapshot := self._snapshot_in(given)) is None:
            error_msgs.append(
                f"{own} is of a table whose rows were in other files. With a file for each rank, "
                "the ranks and their rows must stay the same"
            )
        else:
            _restoring.restore_with_the_rest(self.table, snapshot, *reports)

    def _trained_proxy(self) -> Tensor | None:
        proxy = self._parameters[SNAPSHOT]
        if proxy is None:
            return None
        if is_compiling := torch.compiler.is_compiling():
            is_trained = proxy.requires_grad
        else:
            if proxy is not self.proxy:
                self._check_stand_in(proxy)
            with torch._C.DisableTorchFunctionSubclass():  # which spares a call of Python
                is_trained = proxy.requires_grad
        if not is_trained:
            return None
        if not torch.is_grad_enabled():  # torch.jit checks its trace by another without gradients.
            return proxy if torch.jit.is_tracing() else None  # type: ignore[attr-defined,no-untyped-call]
        if self.training and not is_compiling:
            _training.of(self._table).warn_unless_optimized()
        return proxy

    def _check_stand_in(self, given: Tensor) -> None:
        """functional_call() may give the proxy detached, and a tracer a tensor of its own kind."""
        if type(given) not in (Tensor, torch.nn.Parameter, _proxy.Proxy):
            return
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(given)
        is_own = is_wrapped or (
            self.proxy is not None and given.data_ptr() == self.proxy.data_ptr()
        )
        tangent = forward_ad.unpack_dual(given).tangent  # type: ignore[no-untyped-call]
        if not is_own or given.requires_grad or tangent is not None:
            raise _proxy.refusal_of_stand_in(self._table)

    def _padding(self) -> int:
        return -1 if self.padding_idx is None else self.padding_idx

    def _on_device(self, indices: Tensor, name: str) -> Tensor:
        if not isinstance(indices, Tensor) or indices.dtype not in (torch.int32, torch.int64):
            found = indices.dtype if isinstance(indices, Tensor) else type(indices).__name__
            raise TypeError(f"{name} must be a tensor of int32 or int64, not {found}")
        if type(indices) is not Tensor and indices.is_nested:
            raise TypeError(f"{name} cannot be nested; pass the tensor's values() and offsets()")
        device = self._row.device
        return indices if indices.device == device else indices.to(device)

    def _gather(self, ids: Tensor, used: Tensor | None = None) -> Tensor:
        arguments = (ids, self._key, self._padding(), used)
        return ops.call(self._table, ops.gather, self._row, self._trained_proxy(), *arguments)

    def extra_repr(self) -> str:
        settings = {"mode": getattr(self, "mode", None), "padding_idx": self.padding_idx}
        given = [f"{k}={v!r}" for k, v in settings.items() if v is not None]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *given])


class Embedding(_Lookup):
    """torch.nn.Embedding, with the table as its weight. The row `padding_idx` gets no gradient."""

    def __init__(self, table: Table, *, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        return self._gather(self._on_device(input, "the ids"))


class EmbeddingBag(_Lookup):
    """torch.nn.EmbeddingBag, with the table as its weight."""

    _unused_are_padding = False  # whether the ids after the last offset are, as in a collection

    def __init__(
        self,
        table: Table,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"the mode is {mode!r}, not sum, mean or max")
        super().__init__(table, padding_idx)
        ops.check_type(self._row.dtype, "a bag")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        ids = self._on_device(input, "the ids")
        weights = self._check_weights(per_sample_weights, ids)
        if ids.dim() == 2 and offsets is None:
            starts = torch.arange(ids.shape[0], dtype=ids.dtype, device=ids.device) * ids.shape[1]
            return self._pool(ids.reshape(-1), starts, weights)
        if ids.dim() != 1 or offsets is None:
            raise ValueError("the ids need one dimension and offsets, or two and no offsets")
        starts = self._on_device(offsets, "the offsets")
        if starts.dim() != 1:
            raise ValueError(f"the offsets must have one dimension, not {starts.dim()}")
        if starts.dtype != ids.dtype:
            ids, starts = ids.long(), starts.long()
        if not self.include_last_offset:
            return self._pool(ids, starts, weights)
        if starts.shape[0] == 0:
            raise ValueError("with include_last_offset, there must be at least one offset")
        # The last offset starts one more bag, of whatever ids follow.
        used = None if self._unused_are_padding else starts[-1]
        return self._pool(ids, starts, weights, used)[:-1]

    def _check_weights(self, weights: Tensor | None, ids: Tensor) -> Tensor | None:
        if weights is None:
            return None
        if self.mode != "sum":
            raise ValueError(f"per_sample_weights needs the mode 'sum', not {self.mode!r}")
        if not isinstance(weights, Tensor):
            raise TypeError(f"per_sample_weights must be a tensor, not {type(weights).__name__}")
        if weights.shape != ids.shape:
            raise ValueError(
                f"per_sample_weights has the shape {tuple(weights.shape)}, but the ids have "
                f"{tuple(ids.shape)}"
            )
        if weights.dtype != self._row.dtype:
            raise TypeError(f"per_sample_weights is {weights.dtype}, not {self._row.dtype}")
        return weights.to(ids.device).reshape(-1)

    def _pool(
        self, ids: Tensor, starts: Tensor, weights: Tensor | None, used: Tensor | None = None
    ) -> Tensor:
        if self.mode == "max" or (weights is not None and _may_be_derived(weights)):
            return self._pool_gathered(ids, starts, weights, used)
        return self._pool_in_kernel(ids, starts, weights, used)

    def _pool_in_kernel(
        self, ids: Tensor, starts: Tensor, weights: Tensor | None, used: Tensor | None
    ) -> Tensor:
        arguments = (ids, starts, weights, self._key, self.mode == "mean", self._padding(), used)
        return ops.call(self._table, ops.bag, self._row, self._trained_proxy(), *arguments)

    def _pool_gathered(
        self, ids: Tensor, starts: Tensor, weights: Tensor | None, used: Tensor | None
    ) -> Tensor:
        """A maximum, and the weights' gradient, need the rows themselves."""
        starts = ops.call(self._table, ops.checked_offsets, self._row, None, ids, starts, self._key)
        rows = self._gather(ids, used)
        bags, counted = members(ids, starts, self._padding())
        if weights is not None:
            wide = torch.promote_types(rows.dtype, torch.float32)
            terms = rows.to(wide) * weights.to(wide)[:, None]
            return sum_bags(terms, starts, counted).to(rows.dtype)
        # What belongs to no bag goes to a spare one.
        bags = torch.where(counted, bags, starts.shape[0])
        pooled = rows.new_zeros((starts.shape[0] + 1, rows.shape[1]))
        # Of equal maxima the first counts, so that it alone gets the gradient, as in PyTorch.
        count, index = ids.shape[0], bags[:, None].expand_as(rows)
        values = rows.detach()
        maxima = pooled.scatter_reduce(0, index, values, "amax", include_self=False)
        is_maximum = (values == maxima[bags]) | values.isnan()
        places = torch.where(is_maximum, torch.arange(count, device=ids.device)[:, None], count)
        first = torch.full_like(pooled, count, dtype=torch.int64)
        first = first.scatter_reduce(0, index, places, "amin")[:-1]
        return torch.nn.functional.pad(rows, (0, 0, 0, 1)).gather(0, first)
