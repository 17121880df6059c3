"""Read a pickle as plain data. Nothing that it names is imported or called.

Every class and function becomes an inert stand-in that keeps its arguments and its state. Tensors
and arrays are rebuilt from those by this module's own code.
"""

import collections
import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import IO, Any, ClassVar

import numpy as np

from rlharness_core.checking.compare.outputs.arrays import (
    Opener,
    SavedArray,
    element_bytes,
    in_file,
    in_memory,
)

_STORAGE_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Bool": "bool"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}


class Inert:
    """Stands for any object of a pickle. There is a subclass for each name in it."""

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.items = arguments, None, keywords
        return self

    def __call__(self, *arguments: Any) -> "Inert":
        return type(self)(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)


def _inert(name: object) -> type[Inert]:
    return type("Inert", (Inert,), {"name": str(name)})


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> SavedArray:
    opener, dtype = storage
    # The newest form has an untyped storage, and names its dtype after the hooks.
    dtype = getattr(rest[2], "name", dtype) if len(rest) > 2 else dtype
    return in_file(opener, offset * element_bytes(dtype), dtype, tuple(shape), tuple(strides))


def _with_state(target: Any, state: Any) -> Any:
    if isinstance(target, Inert):
        target.state = state
    return target


def _from_type(function: Any, _: Any, arguments: Any, state: Any) -> Any:
    return function(*arguments)


def _reconstruct(cls: Any, *_: Any) -> Any:
    return cls()


_REBUILT: dict[str, Callable[..., Any]] = {
    "OrderedDict": collections.OrderedDict,
    "set": set,
    "frozenset": frozenset,
    "encode": lambda text, encoding: text.encode("latin-1"),
    "bytes": lambda: b"",
    "_reconstructor": _reconstruct,
    "_rebuild_tensor": _tensor,
    "_rebuild_tensor_v2": _tensor,
    "_rebuild_tensor_v3": _tensor,
    "_rebuild_from_type_v2": _from_type,
    "_rebuild_parameter": lambda tensor, *_: tensor,
    "_rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "_load_from_bytes": lambda data: _lone_storage(data),
    # How cloudpickle and dill store classes and functions.
    "_make_skeleton_class": lambda _, name, *rest: _inert(name),
    "_make_skeleton_enum": lambda _, name, *rest: _inert(name),
    "_create_type": lambda _, name, *rest: _inert(name),
    "_builtin_type": _inert,
    "_load_type": _inert,
    "_class_setstate": _with_state,
    "_function_setstate": _with_state,
}


class _Unpickler(pickle.Unpickler):
    def __init__(
        self,
        file: IO[bytes],
        storage: Callable[[str], Opener] | None,
        class_names: Mapping[str, str],
    ) -> None:
        super().__init__(file, encoding="latin-1")
        self._storage, self._class_names = storage, class_names
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        return _REBUILT.get(name) or _inert(self._class_names.get(f"{module}.{name}", name))

    def persistent_load(self, saved_id: Any) -> tuple[Opener, str]:
        if self._storage is None or saved_id[0] != "storage":
            raise pickle.UnpicklingError("it refers to an object outside of the file")
        dtype = _STORAGE_DTYPES.get(saved_id[1].name.removesuffix("Storage"), "uint8")
        self.dtypes[saved_id[2]] = dtype
        return self._storage(saved_id[2]), dtype


def read_pickle(
    file: IO[bytes],
    storage: Callable[[str], Opener] | None = None,
    class_names: Mapping[str, str] = MappingProxyType({}),
) -> Any:
    """Read one object, and leave the file at its end.

    Args:
        storage: Opens the data of a tensor by its key, for the pickle inside a `torch.save`.
        class_names: What to call some classes, by their full names.
    """
    return _Unpickler(file, storage, class_names).load()


def read_old_torch_file(file: IO[bytes]) -> Any:
    """The format before zip files: a header, the object, its storages' keys, then their bytes."""
    contents: dict[str, bytes] = {}
    for _ in ("magic number", "version", "system"):
        read_pickle(file)
    unpickler = _Unpickler(file, lambda key: lambda: io.BytesIO(contents[key]), {})
    saved = unpickler.load()
    for key in read_pickle(file):
        elements = int.from_bytes(file.read(8), "little")
        contents[key] = file.read(elements * element_bytes(unpickler.dtypes[key]))
    return saved


def _lone_storage(data: bytes) -> Any:
    """A tensor in an ordinary pickle holds its storage as a file of the old format."""
    return read_old_torch_file(io.BytesIO(data))


def as_array(saved: Inert) -> Any:
    """A NumPy array or scalar as a `SavedArray`, one of objects as a list, and else None."""
    if saved.name == "_reconstruct" and isinstance(saved.state, tuple):
        *_, shape, dtype, is_fortran, data = saved.state
    elif saved.name == "_frombuffer":
        data, dtype, shape, order = saved.arguments[:4]
        is_fortran = order == "F"
    elif saved.name == "scalar" and len(saved.arguments) == 2:
        (dtype, data), shape, is_fortran = saved.arguments, (), False
    else:
        return None
    code = str(dtype.arguments[0])
    if not isinstance(data, bytes | bytearray) or code[0] not in "fiubc":
        return data
    array = np.frombuffer(data, code).reshape(shape, order="F" if is_fortran else "C")
    return in_memory(array) if shape else array.item()


def function_values(function: Inert) -> list[Any]:
    """The constants, defaults and captured values of a pickled function, without its source."""
    code, *_ = function.arguments
    after_bytecode = (
        b for a, b in zip(code.arguments, code.arguments[1:], strict=False) if isinstance(a, bytes)
    )
    constants = next(after_bytecode, ())
    attributes = function.state[1] if isinstance(function.state, tuple) else {}
    held = ("__defaults__", "__kwdefaults__", "__closure__", "__globals__")
    captured = [attributes.get(name) for name in held] if isinstance(attributes, Mapping) else []
    return [[c for c in constants if not isinstance(c, Inert)], captured]
