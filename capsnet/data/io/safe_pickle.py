"""Loading a pickle of plain data and NumPy arrays without running any code from it.

The pickle cannot call NumPy's own constructors either, because crafted bytes make them build object
arrays from raw pointers. Substitutes record the arguments, and this module builds the arrays.
"""

import pickle
import re
from typing import Any

import numpy as np

from capsnet.data.io.files import DatasetFile, open_decompressed
from capsnet.errors import UserError


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufSUO]\d*", code):
            raise ValueError(f"it holds an array of type {code}")
        self.dtype = np.dtype("O" if code.startswith("O") else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any = "C", axes: Any = None) -> Any:
    data = data.encode("latin-1") if isinstance(data, str) else data  # as Python 2 wrote it
    values = np.frombuffer(data, dtype.dtype)
    return values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)


class _Array:
    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.dtype.hasobject:
            self.value = list(data)
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


_SUBSTITUTES = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _from_buffer(data, dtype, ()).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): dict,
}


class _ForbiddenGlobalError(Exception):
    """The pickle refers to a class or function that has no substitute."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        substitute = _SUBSTITUTES.get((module.replace("numpy._core", "numpy.core"), name))
        if substitute is None:
            raise _ForbiddenGlobalError(f"{module}.{name}")
        # A new function each time, so that the pickle cannot set attributes on a shared object.
        return lambda *arguments: substitute(*arguments)  # type: ignore[operator]


def _unwrap_values(value: Any) -> Any:
    if isinstance(value, _Array):
        return _unwrap_values(value.value)
    if isinstance(value, dict):
        return {_decode_key(key): _unwrap_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unwrap_values(item) for item in value]
    return value


def _decode_key(key: Any) -> Any:
    return key.decode("latin-1") if isinstance(key, bytes) else key


def load_pickled_dict(file: DatasetFile) -> dict[Any, Any]:
    """Return the dictionary in `file`, with strings for byte keys and lists for object arrays."""
    with open_decompressed(file, "a pickle") as stream:
        try:
            contents = _unwrap_values(_Unpickler(stream, encoding="latin-1").load())
        except _ForbiddenGlobalError as forbidden:
            raise UserError(
                f"{file} refers to {forbidden}, which could run code. "
                "Save only dictionaries, lists and NumPy arrays."
            ) from None
        except Exception as error:  # a corrupt pickle can raise any exception
            raise ValueError(str(error) or type(error).__name__) from error
    if not isinstance(contents, dict):
        raise UserError(f"{file} holds a {type(contents).__name__}, not a dictionary of arrays.")
    return contents
