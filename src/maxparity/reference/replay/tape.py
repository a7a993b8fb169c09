"""Records the operations that a value reaches, with their results. Fused kernels come apart."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # PyTorch's way to see each operation

from maxparity.records.tape import Operation, Routine
from maxparity.records.verdict import Source
from maxparity.stacks import callers
from maxparity.store.dumps.tensors import Array
from maxparity.store.tables import read_records, write_records

MOST_VALUES = 1 << 25  # in one result. A larger one is recorded without its values
INPUT = "input"
_COPIES = ("clone", "_to_copy", "_unsafe_view", "lift_fresh", "detach", "alias")
_SHAPE_ONLY = re.compile(r"_like$|^new_")  # these read no value of their operand
TORCH = str(Path(torch.__file__).parent)
_ROUTINES: dict[Routine, str] = {"norm": "norm", "rope": "rope|rotary|rotate"}
_NOT_NUMBERS = ("dim", "dims", "size", "shape", "start", "end", "step", "index", "pad")

Frames = list[FrameType]  # innermost first
Locate = Callable[[Frames], Source | None]
Tick = tuple[int, int]  # which operation of a run, counting all, and which of its results


@dataclass
class Tape:
    operations: list[Operation]
    values: list[Tensor | None]
    ends: dict[str, Tensor] = field(default_factory=dict)  # the module's taps, by their roles

    def save(self, folder: Path, ends: Mapping[str, Array]) -> None:
        folder.mkdir(parents=True)
        write_records(folder / "operations.parquet", self.operations)
        kept = {str(at): v.numpy() for at, v in enumerate(self.values) if v is not None}
        np.savez(folder / "values.npz", allow_pickle=False, **ends, **kept)

    @classmethod
    def load(cls, folder: Path) -> "Tape":
        operations = read_records(folder / "operations.parquet", Operation)
        with np.load(folder / "values.npz") as file:
            named = {name: torch.from_numpy(file[name]) for name in file}
        values = [named.pop(str(at), None) for at in range(len(operations))]
        return cls(operations, values, named)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def as_real(value: Tensor) -> Tensor:
    """View a complex tensor as pairs of real numbers, as a side without that type holds it."""
    return torch.view_as_real(value) if value.is_complex() else value


class Recorder(TorchDispatchMode):
    """It may be entered many times. `locate` gives the source of an operation."""

    def __init__(self, locate: Locate) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape, self._locate = Tape([], []), locate
        self.context = ""  # tells apart operations that one Python stack computes
        self.ticks: list[Tick] = []
        self._tick, self._outer = 0, list[FrameType]()
        self._sources: dict[str, tuple[Source | None, Source | None]] = {}
        self._views: dict[tuple[int, ...], int] = {}
        self._first: dict[int, int] = {}  # by storage, the operation that filled it
        self._written: dict[int, int] = {}  # and the last that changed it
        self._held: list[Tensor] = []  # so that no address is used twice

    def __enter__(self) -> "Recorder":
        self._outer = list(callers())
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def add_input(self, value: Tensor) -> None:
        if not self.behind(value):
            self._add(Operation(place=INPUT, name=INPUT, parents=[]), value, (-1, 0), True)

    def behind(self, value: Tensor) -> set[int]:
        """Return the operations whose results a tensor holds."""
        storage, *_ = view = _view(value)
        own = self._views.get(view, self._first.get(storage, -1))
        return {own, max(own, self._written.get(storage, -1))} - {-1} if value.numel() else set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        operands = list(tensors_in([args, list(kwargs.values())]))
        parents = sorted(set().union(*map(self.behind, operands)))
        fixed = [operand for operand in operands if not self.behind(operand)]
        result = func(*args, **kwargs)
        self._tick += 1
        for at, value in enumerate(map(as_real, tensors_in(result)) if parents else ()):
            if not value.numel() or _SHAPE_ONLY.search(name):
                continue
            if len(parents) == 1 and self._is_a_copy(func, value, parents[0]):
                self._note(value, parents[0])
                continue
            frames = list(self._frames())
            place = _place(f"{self.context} {name} {at}", frames)
            routine, depth = _routine(frames)
            if place not in self._sources:
                self._sources[place] = self._locate(frames), self._locate(frames[depth:])
            operation = Operation(
                place=place,
                name=name.rstrip("_"),
                parents=parents,
                numbers=_numbers(func, args, kwargs, fixed),
                fixed=_kind_of_fixed(name, fixed),
                routine=routine or _named(self.context),
                source=self._sources[place][0],
                routine_call=self._sources[place][1] if routine else None,
            )
            # A cache is written by index, and is far larger than what is put into it.
            self._add(operation, value, (self._tick, at), keeps=name != "index_put_")
            if func._schema.is_mutable:
                self._written[_view(value)[0]] = len(self.ticks) - 1
        return result

    def _is_a_copy(self, func: Any, value: Tensor, parent: int) -> bool:
        """Say whether it holds all of its parent's values, only laid out otherwise."""
        before = self.tape.values[parent]
        if func.is_view:
            return before is None or value.numel() >= before.numel()
        is_alike = before is not None and before.is_floating_point() == value.is_floating_point()
        is_narrowed = value.is_floating_point() and value.itemsize < 4
        return func.overloadpacket.__name__ in _COPIES and is_alike and not is_narrowed

    def _add(self, operation: Operation, value: Tensor, tick: Tick, keeps: bool) -> None:
        kept = None
        if keeps and value.numel() <= MOST_VALUES:
            dtype = torch.float32 if value.is_floating_point() else value.dtype
            kept = value.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        self.tape.operations.append(operation)
        self.tape.values.append(kept)
        self.ticks.append(tick)
        self._note(value, len(self.ticks) - 1)

    def _note(self, value: Tensor, operation: int) -> None:
        self._views[_view(value)] = operation
        self._first.setdefault(_view(value)[0], operation)
        self._held.append(value)

    def _frames(self) -> Iterator[FrameType]:
        for frame in callers():
            if frame in self._outer:
                return
            file = frame.f_code.co_filename
            if file != __file__ and not file.startswith(TORCH):
                yield frame


def _view(value: Tensor) -> tuple[int, ...]:
    value = as_real(value)
    return value.untyped_storage().data_ptr(), int(value.storage_offset()), value.numel()


def _place(context: str, frames: Frames) -> str:
    position = [(frame.f_code.co_qualname, frame.f_lineno, frame.f_lasti) for frame in frames]
    return hashlib.sha256(repr((context, position)).encode()).hexdigest()[:12]


def _routine(frames: Frames) -> tuple[Routine, int]:
    """The innermost name decides. Also count the frames inside the routine's call."""
    named = [_named(frame.f_code.co_qualname) for frame in frames]
    routine: Routine = next(filter(None, named), "")
    return routine, len(named) - named[::-1].index(routine) if routine else 0


def _named(name: str) -> Routine:
    """An attention's name may mention RoPE, and is passed over."""
    found = (routine for routine, word in _ROUTINES.items() if re.search(word, name.lower()))
    return "" if re.search("attention|attn", name.lower()) else next(found, "")


def _numbers(func: Any, args: Any, kwargs: Any, fixed: list[Tensor]) -> list[float]:
    given = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
    return [
        float(value)
        for name, value in given.items()
        if name not in _NOT_NUMBERS
        if type(value) in (int, float) or any(value is t and t.numel() == 1 for t in fixed)
    ]


def _kind_of_fixed(name: str, fixed: list[Tensor]) -> Literal["", "table", "mask"]:
    for tensor in (tensor for tensor in fixed if tensor.numel() > 1):
        hides = name.startswith("add") and tensor.is_floating_point() and tensor.min() < -1e8
        return "mask" if tensor.dtype == torch.bool or hides else "table"
    return ""
