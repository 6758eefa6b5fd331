"""A user's Python function as a model: a keyword array for each input in, a dict of arrays out."""

import contextlib
import hashlib
import inspect
import math
import pkgutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from shoal.ensemble.inputs import check_inputs, member_shape
from shoal.ensemble.tables import Table
from shoal.physics.errors import ShoalError, suggestion
from shoal.physics.free import RESERVED, FreeProblem
from shoal.physics.model import Device, Status, Unrestricted, count_of, failures, fill, rows_of
from shoal.physics.problem import Arrays, Problem

# How many members a function may fail on before it is taken to be broken.
PROBED = 8


@dataclass(frozen=True)
class Import:
    """`module:name`, looked for beside the user's file first. Each worker imports it for itself."""

    name: str
    base: Path

    def resolve(self) -> Any:
        if str(self.base) not in sys.path:
            sys.path.insert(0, str(self.base))
        try:
            return pkgutil.resolve_name(self.name)
        except Exception as error:
            raise ShoalError(f"'{self.name}' cannot be imported ({error!r:.150}): check it and its module") from None

    def __call__(self, *arguments: Any, **inputs: Any) -> Any:
        return self.resolve()(*arguments, **inputs)


def source_hash(thing: Any) -> str:
    """Of the file that defines it, or else of its pickle."""
    import cloudpickle

    thing = thing.resolve() if isinstance(thing, Import) else thing
    module = inspect.getmodule(inspect.unwrap(thing))
    named = module and getattr(module, getattr(thing, "__name__", ""), None) is thing
    path = Path(getattr(module, "__file__", None) or "")
    return hashlib.sha256(path.read_bytes() if named and path.is_file() else cloudpickle.dumps(thing)).hexdigest()


@dataclass(frozen=True)
class FunctionModel(Unrestricted):
    name: str
    function: Callable[..., Any]
    problem: FreeProblem
    fingerprint: str
    seconds: float

    method: ClassVar[str] = "a Python function"
    scope: ClassVar[str] = "whatever it answers with finite numbers"

    def cost(self, times: Sequence[float]) -> float:
        return self.seconds

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        """A batch on which the function raises is halved, until the members at fault are alone."""
        count = count_of(inputs)
        outputs = failures(self, times, count)
        try:
            answers = _call(self.name, self.function, inputs, self.problem.constants)
        except (ArithmeticError, ValueError, RuntimeError):
            for half in (slice(count // 2), slice(count // 2, count)) if count > 1 else ():
                fill(outputs, half, self.evaluate(rows_of(inputs, half), times))
            return outputs
        if {name: values.shape for name, values in answers.items()} != {n: outputs[n].shape for n in self.outputs(())}:
            raise ShoalError(f"{self.name} changed the names or shapes of its outputs: keep them the same")
        finite = np.all([np.isfinite(values).reshape(count, -1).all(axis=1) for values in answers.values()], axis=0)
        fill(outputs, finite, rows_of(answers, finite) | {"status": np.array(Status.ANSWERED)})
        return outputs


@dataclass(frozen=True)
class Function:
    """A function whose outputs are not known until it has been tried."""

    name: str
    function: Callable[..., Any]
    constants: Mapping[str, Any]

    @property
    def _resolved(self) -> Any:
        return self.function.resolve() if isinstance(self.function, Import) else self.function

    def parameters(self) -> list[str]:
        if not callable(self._resolved):
            raise ShoalError(f"'{self.name}' is not a function: name one")
        return [name for name in inspect.signature(self._resolved).parameters if name not in self.constants]

    @property
    def problem(self) -> Problem:
        """As far as it is known: the names of the inputs."""
        return FreeProblem.of(self.name, dict.fromkeys(self.parameters(), ()), {})

    def columns(self, given: Any) -> Arrays:
        """Those of a mapping's or a table's arrays that the function takes, checked."""
        named = given.arrays if isinstance(given, Table) else given
        if not hasattr(named, "keys"):
            raise ShoalError(f"the input has no names: give {' and '.join(self.parameters())} by name")
        shapes = {name: member_shape(named[name]) for name in self.parameters() if name in named}
        return check_inputs(self.bound(shapes), given)

    def bound(self, shapes: Mapping[str, Sequence[int]]) -> Problem:
        """Its problem, with inputs of these shapes."""
        known = self.parameters()
        try:
            inspect.signature(self._resolved).bind(**self.constants, **shapes)
        except TypeError as error:
            fixes = [suggestion(name, known) for name in shapes if name not in known] or ["give it under inputs"]
            raise ShoalError(f"{self.name}: {error}: {fixes[0]}") from None
        return FreeProblem.of(self.name, shapes, {})

    def probe(self, inputs: Arrays) -> FunctionModel:
        """Try it on the first of these members that it answers. Without a `cost` attribute, it is also timed."""
        shapes = {name: values.shape[1:] for name, values in inputs.items()}
        self.bound(shapes)
        for member in range(min(PROBED, count_of(inputs))):
            try:
                seconds, answers = self._time(rows_of(inputs, slice(member, member + 1)))
                break
            except ShoalError:
                raise
            except Exception as error:
                cause = error
        else:
            raise ShoalError(
                f"{self.name} raised {cause!r:.200} on its first members: mend it, or the inputs"
            ) from cause
        for name in (answers.keys() | inputs.keys()) & RESERVED | answers.keys() & inputs.keys():
            raise ShoalError(f"{self.name} uses the name '{name}', which is taken: rename it")
        if seconds < 0.01 and not hasattr(self._resolved, "cost"):
            with contextlib.suppress(Exception):
                seconds = self._time(rows_of(inputs, np.full(256, member)))[0] / 256
        problem = FreeProblem.of(self.name, shapes, {n: a.shape[1:] for n, a in answers.items()}, **self.constants)
        cost = getattr(self._resolved, "cost", 10.0 ** round(math.log10(max(seconds, 1e-6))))
        return FunctionModel(self.name, self.function, problem, f"{self.name} {source_hash(self.function)}", cost)

    def _time(self, inputs: Arrays) -> tuple[float, Arrays]:
        start = time.perf_counter()
        answers = _call(self.name, self.function, inputs, self.constants)
        return time.perf_counter() - start, answers


def _call(name: str, function: Callable[..., Any], inputs: Arrays, constants: Mapping[str, Any]) -> Arrays:
    """The function gets copies, so that what is stored is what it was given."""
    given = function(**{key: values.copy() for key, values in inputs.items()}, **constants)
    if not isinstance(given, Mapping) or not given:
        raise ShoalError(f"{name} returned {type(given).__name__}: return a dict of arrays, such as {{'y': y}}")
    answers = {str(key): np.asarray(values) for key, values in given.items()}
    for key, values in answers.items():
        if values.shape[:1] != (count_of(inputs),) or values.dtype.kind not in "fiub":
            raise ShoalError(
                f"{name} returned '{key}' as {values.dtype} of shape {values.shape} for {count_of(inputs)} members: "
                "give real numbers, with a row for each member"
            )
    return answers
