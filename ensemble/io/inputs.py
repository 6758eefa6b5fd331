"""Users' arrays and times, from memory or from files, checked against a problem."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays, Problem, Variable, member_bytes, member_shape
from shoal.ensemble.io import array_files, tables
from shoal.ensemble.io.axes import role_of
from shoal.ensemble.io.members import line_up
from shoal.ensemble.io.missing import FLOAT_FILL
from shoal.ensemble.io.naming import Wanted, candidates
from shoal.ensemble.io.states import find_state
from shoal.ensemble.io.tables import Table, read_table
from shoal.ensemble.io.variables import Named, columns_of, has_names, pick, plain
from shoal.physics.fields import FieldProblem
from shoal.physics.rollout import SAME_TIME

_MOST_TIMES = 10_000
_LARGEST_MEMBER = 2**29


def read_arrays(path: Path, problem: Problem, only: str | None = None) -> np.ndarray | Named | Table:
    """The problem's inputs in a file, or `only` one. Unless it is one bare array, its `note` tells what was used."""
    if not path.exists():
        raise ShoalError(f"{path} does not exist: check the path")
    suffix, wanted = path.suffix.lower(), Wanted([only], problem.units) if only else Wanted.by(problem)
    fields = _fields(problem, wanted)
    if suffix in tables.SUFFIXES and not fields:
        return read_table(path, wanted)
    if suffix not in array_files.SUFFIXES:
        kinds = ", ".join(array_files.SUFFIXES if fields else tables.SUFFIXES + array_files.SUFFIXES)
        what = "fields" if fields else "inputs"
        raise ShoalError(f"{path}: {what} cannot be read from '{suffix}' files: give one of {kinds}")
    given = array_files.open_arrays(path)
    return select(problem, given, wanted, path.name) if has_names(given) else cast(np.ndarray, given)


def read_input(problem: Problem, name: str, path: Path) -> tuple[Any, str]:
    """One input from a file, which may hold others too, and the note of what was used."""
    given = read_arrays(path, problem, name)
    if isinstance(given, np.ndarray):
        return given, ""
    named = given.arrays if isinstance(given, Table) else given
    if name not in named:
        raise ShoalError(f"{path} holds {sorted(getattr(given, 'unused', ()))!r:.200}, and lacks '{name}': add it")
    return named[name], given.note


def _fields(problem: Problem, wanted: Wanted) -> list[str]:
    return [name for name, variable in problem.inputs.items() if variable.is_field and name in wanted.names]


def select(problem: Problem, given: Any, wanted: Wanted, where: str) -> Named:
    """The wanted inputs among named arrays. A field is arranged by its labels, and the others keep theirs."""
    states, taken = {}, list[str]()
    for name in _fields(problem, wanted):
        if isinstance(given, pd.DataFrame) and role_of(given.columns.names[-1]) in ("x", "y"):
            # A pivot of several values has their names as the first level of its columns.
            given = {key: given[key] for key in given.columns.unique(0)} if given.columns.nlevels > 1 else {name: given}
        states[name], taken = find_state(cast(FieldProblem, problem), name, dict(columns_of(given)), where)
    rest = Wanted([name for name in wanted.names if name not in states], wanted.units, wanted.optional, wanted.fixed)
    named = pick(given, rest, where, taken)
    # The state comes first, so that the members keep its order.
    named.update(states | {name: named.pop(name) for name in list(named)})
    return named


def named_inputs(problem: Problem, given: Any) -> dict[str, Any]:
    """Whatever a user gives as a model's inputs, as unlabelled values under the problem's names, members first.

    An input that describes a member alone may come without its name.
    """
    if isinstance(given, Table):
        return dict(given.arrays)
    # A series is a row of a table if its index names inputs, and otherwise a column.
    row = isinstance(given, pd.Series) and candidates(map(str, given.index[:10_000]), Wanted.by(problem))
    if not (row or has_names(given)):
        alone = [form[0] for form in problem.forms if len(form) == 1]
        if not alone or (len(problem.forms) > 1 and member_shape([given])[-1:] == (len(problem.forms[0]),)):
            raise ShoalError(f"the input has no names: give {' and '.join(problem.forms[0])} by name")
        given = {alone[0]: given}
    named = given if isinstance(given, Named) else select(problem, given, Wanted.by(problem), "the input")
    return line_up(problem, named)


def check_times(problem: Problem, times: ArrayLike | None) -> tuple[float, ...]:
    if times is None:
        if not problem.default_times:
            return ()
        times = problem.default_times
    if not any(variable.is_timed for variable in problem.outputs.values()):
        own = "time" in problem.coordinates(())
        raise ShoalError(f"{problem.name} has {'times of its own' if own else 'no outputs over time'}: drop times")
    try:
        values = np.array(times, float).ravel()
    except (TypeError, ValueError):
        raise ShoalError(f"times is {times!r:.60}: give numbers, such as 0.5 and 1") from None
    if not 0 < len(values) <= _MOST_TIMES:
        raise ShoalError(f"there are {len(values)} times: give 1 to {_MOST_TIMES:,}")
    if not np.isfinite(values).all() or values[0] < 0 or (np.diff(values) <= SAME_TIME).any():
        raise ShoalError(f"times is {values.tolist()!r:.60}: give finite times from 0 on, in increasing order")
    checked = tuple(values.tolist())
    size = member_bytes(problem.outputs, problem.coordinates(checked))
    if size > _LARGEST_MEMBER:
        raise ShoalError(f"one member's frames take {size / 1e9:.1f} GB, over 0.5: ask for fewer times")
    return checked


def choose_form(problem: Problem, names: Collection[str]) -> tuple[str, ...]:
    """The set of inputs that `names` belong to."""
    forms = [form for form in problem.forms if set(form) & set(names)] or [problem.forms[0]]
    if len(forms) > 1:
        raise ShoalError(f"the input has both {' and '.join(forms[0])}, and {' and '.join(forms[1])}: give one of them")
    return forms[0]


def check_inputs(problem: Problem, given: Any) -> Arrays:
    """Each input as a contiguous (member, ...) array, with any uncertain settings that are given beside them.

    A single value serves all members.
    """
    named = named_inputs(problem, given)
    for name in named.keys() & Wanted.by(problem).fixed:
        raise ShoalError(f"'{name}' cannot differ between members: give it as a setting")
    problem = problem.with_inputs(named)
    form = choose_form(problem, named)
    for name in (name for name in form if name not in named):
        held = sorted(
            given.cells if isinstance(given, Table) else {*dict(columns_of(given)), *getattr(given, "unused", ())}
        )
        raise ShoalError(f"the input holds {held!r:.200}, and lacks '{name}': add it")
    names = [*form, *(name for name in problem.uncertain if name in named)]
    arrays = {name: check_array(problem, name, named[name]) for name in names}
    counts = {name: len(values) for name, values in arrays.items()}
    count = max(counts.values())
    if set(counts.values()) - {1, count}:
        raise ShoalError(f"the inputs differ in their numbers of members, {counts}: give each the same")
    return {name: values if len(values) == count else values.repeat(count, 0) for name, values in arrays.items()}


def check_array(problem: Problem, name: str, given: Any) -> np.ndarray:
    """One input or uncertain setting, without labels. Single numbers that are integers stay so."""
    variable, coordinates = problem.inputs.get(name, Variable((), "float64", name)), problem.coordinates(())
    array = plain(name, given)
    if variable.is_text and array.ndim <= 1 and array.size:
        return np.array(np.atleast_1d(array).tolist(), str)
    if array.dtype.kind not in "fiu":
        raise ShoalError(f"'{name}' holds {array.dtype} values: give real numbers")
    free = zip(reversed(variable.dims), (*reversed(array.shape), 1), strict=False)
    shape = variable.shape({dim: np.arange(max(length, 1)) for dim, length in free} | coordinates)
    if variable.is_field and shape[0] == 1 and array.ndim in (2, 3) and array.shape[-2:] == shape[1:]:
        array = array.reshape(-1, *shape)  # a scalar field needs no axis for its one component
    if array.shape == shape:
        array = array[np.newaxis]
    if array.shape[1:] != shape or not len(array):
        layout = f"({', '.join(['member', *variable.dims])}) = ({', '.join(['N', *map(str, shape)])})"
        other_grid = variable.is_field and array.ndim > 1 and array.shape[-2] == array.shape[-1] != shape[-1]
        fix = f", or set grid={array.shape[-1]}" if other_grid else ""
        raise ShoalError(f"'{name}' has shape {array.shape}: give {layout}{fix}")
    with np.errstate(over="ignore"):
        array = np.require(
            array, np.int64 if array.dtype.kind != "f" and not shape else variable.dtype, ["C", "W", "E"]
        )
    check_values(name, array)
    return array


def check_values(name: str, array: np.ndarray) -> None:
    """Refuse members that are not finite, or that hold NetCDF's fill, which survives being copied to other formats."""
    if not array.size or (np.isfinite(array.min()) and array.max() < 0.99 * FLOAT_FILL):
        return
    wrong = ~np.isfinite(array) | np.isclose(array, FLOAT_FILL, rtol=1e-4)
    if bad := np.flatnonzero(wrong.reshape(len(array), -1).any(axis=1)).tolist():
        raise ShoalError(
            f"'{name}' holds NaN, infinite, masked or fill values in {name_members(bad)}: give finite values everywhere"
        )


def name_members(indices: Sequence[int], word: str = "member") -> str:
    listed = ", ".join(map(str, indices[:5]))
    rest = f" and {len(indices) - 5:,} more" if len(indices) > 5 else ""
    return f"{word}{'s' * (len(indices) > 1)} {listed}{rest}"
