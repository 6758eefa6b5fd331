"""Whole numbers as integers whose arithmetic cannot wrap, or as floats that are written without a decimal point."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_GROWING = {np.add, np.subtract, np.multiply, np.power, np.square, np.matmul, np.vecdot, np.dot, np.inner, np.outer}
_DIVIDING = {np.remainder, np.fmod, np.floor_divide, np.divmod}
_LIMIT = 2.0**63
# Below this size, a float holds every whole number.
EXACT_FLOATS = 2**53


class WholeArray(np.ndarray):
    """An int64 array. So are the integer arrays and numbers that are worked out from it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        operation, targets = getattr(ufunc, method), options.get("out", ())
        if (
            ufunc in _GROWING
            and method in ("__call__", "reduce", "accumulate", "outer")
            and options.get("where", True) is True
        ):
            rest = {key: value for key, value in options.items() if key != "out"}
            # `x *= y` takes the float result as the new x. Any other target cannot hold it, and NumPy says so.
            if (wide := _widened(operation, operands, rest)) is not None:
                if targets and targets[0] is not operands[0]:
                    np.copyto(_plain(targets[0]), wide)
                return wide
        return guarded(operation(*_plain(operands), **_plain(options)))

    def __array_function__(self, function: Callable[..., Any], types: Any, operands: Any, options: Any) -> Any:
        if function in _GROWING and (wide := _widened(function, operands, options)) is not None:
            return wide
        return guarded(super().__array_function__(function, types, operands, options))

    def __getitem__(self, index: Any) -> Any:
        return guarded(super().__getitem__(index))

    def __iter__(self) -> Iterator[Any]:
        return map(guarded, self.view(np.ndarray))

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __str__(self) -> str:
        return str(self.view(np.ndarray))


def _scalar_method(operation: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        wide = _widened(operation, operands, {})
        return guarded(operation(*_plain(operands))) if wide is None else wide

    return method


class Whole(np.int64):
    """One element of a `WholeArray`."""

    def __repr__(self) -> str:
        return repr(np.int64(int(self)))


for _name in ("add", "sub", "mul", "pow", "floordiv"):
    setattr(Whole, f"__{_name}__", _scalar_method(getattr(operator, _name), reflected=False))
    setattr(Whole, f"__r{_name}__", _scalar_method(getattr(operator, _name), reflected=True))


class WholeFloat(np.float64):
    """One element of a `WholeFloats`. In a file's name or a key, it is `500` and not `500.0`."""

    def __format__(self, style: str = "") -> str:
        return format(int(self) if style[-1:] in "d0123456789" and "." not in style else float(self), style)

    __str__ = __format__


class WholeFloats(np.ndarray):
    """A float64 array that was given as whole numbers. So is what whole-number arithmetic makes of it.

    Dividing one that has lost digits raises OverflowError, on which the function is given integers instead.
    """

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        ufunc, operands = context[:2] if context else (None, ())
        if ufunc in _GROWING | _DIVIDING and all(map(_is_whole, operands)):
            if ufunc in _DIVIDING and any((np.abs(np.asarray(x, float)) >= EXACT_FLOATS).any() for x in operands):
                raise OverflowError("a whole number is too large for a float's remainder")
            array = array.view(WholeFloats)
        return array[()] if return_scalar else array

    # In place, the dividend would be gone before it could be looked at.
    def __imod__(self, other: Any) -> Any:  # type: ignore[misc]
        self[...] = self % other
        return self

    def __ifloordiv__(self, other: Any) -> Any:  # type: ignore[misc]
        self[...] = self // other
        return self

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return WholeFloat(item) if isinstance(item, float) and item.is_integer() else item

    def tolist(self) -> Any:
        whole = self.dtype == float and (np.abs(self) < _LIMIT).all() and (self == np.floor(self)).all()
        return np.asarray(self, int if whole else None).tolist()


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | WholeFloat | WholeFloats) or np.asarray(value).dtype.kind in "iu"


def _as_array(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: getattr(np.asarray(self).view(WholeFloats), name)(other)


for _name in ("add", "sub", "mul", "pow", "floordiv", "mod", "divmod"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(WholeFloat, _method, _as_array(_method))


def guarded(value: Any) -> Any:
    """`value`, in these classes if it is of int64, and else in NumPy's own."""
    if type(value) is np.int64:
        return Whole(value)
    if type(value) in (np.ndarray, WholeArray):
        return value.view(WholeArray if value.dtype == np.int64 else np.ndarray)
    return value


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Whole):
        return np.int64(int(value))
    return value.view(np.ndarray) if isinstance(value, WholeArray) else value


def _widened(operation: Callable[..., Any], operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The result in floats, if the operands are all whole and it is not an int64. Otherwise None."""
    whole = (isinstance(x, int) or (isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "ib") for x in operands)
    if not all(whole) or options.get("dtype") is not None:
        return None
    with np.errstate(all="ignore"):
        wide = operation(*(np.asarray(x, float) for x in operands), **options)
        return wide if ((np.abs(wide) >= _LIMIT) | (wide != np.floor(wide))).any() else None
