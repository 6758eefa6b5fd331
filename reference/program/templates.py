"""Input decks with a member's values filled in, by Jinja in its sandbox."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import BuiltinMethodType
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from shoal.core.errors import ShoalError

_PERCENT = re.compile(r"%(?:\((?P<key>[^)]*)\))?(?P<spec>[-+ #0]*(?P<width>\d*)(?:\.\d+)?(?P<kind>[a-zA-Z%]))")
_BRACES_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?(\d*)")
_NUMERAL = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eEdD][-+]?\d+)?\s*")
_MOST_DIGITS = 17


class Unfillable(Exception):
    """A member's values do not go into a template. The message is its reason."""


@dataclass(frozen=True)
class Template:
    """`name` is for messages."""

    name: str
    text: str

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names that it needs values for, in the order in which they first appear."""
        try:
            tree = _JINJA.parse(self.text)
            free = meta.find_undeclared_variables(tree)
            _compiled(self.text)
        except jinja2.TemplateSyntaxError as error:
            raise ShoalError(
                f"{self.name}, line {error.lineno}: {str(error.message).rstrip('.')}: mend it, or put the program's "
                "own braces between {% raw %} and {% endraw %}"
            ) from None
        for node in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
            raise ShoalError(f"{self.name}, line {node.lineno}: a template cannot bring in another: paste its text in")
        called = {call.node.name for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
        for name in sorted((called & free) - _FUNCTIONS.keys()):
            raise ShoalError(f"{self.name} calls '{name}': use one of {', '.join(_FUNCTIONS)}")
        return tuple(dict.fromkeys(n.name for n in tree.find_all(nodes.Name) if n.name in free - called))

    @cached_property
    def _has_marks(self) -> bool:
        return "{{" in self.text or "{%" in self.text

    def fill(self, values: Mapping[str, Any]) -> str:
        if not self._has_marks:
            return self.text
        try:
            return _compiled(self.text).render({**_FUNCTIONS, **values})
        except Exception as error:
            raise Unfillable(f"cannot fill in {self.name}: {error!s:.200}") from None


def _written(value: Any) -> str:
    """Numbers keep every digit. An array has a line for each row."""
    if isinstance(value, list | tuple):
        return ("\n" if value and isinstance(value[0], list | tuple) else " ").join(map(_written, value))
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{value} is not a finite real number")
    return str(value)


def _single(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise ValueError("an array is used as one number: take its values in turn, with {% for value in array %}")
    return value


def _fitted(text: str, width: int | str) -> str:
    if width and len(text) > int(width):
        raise ValueError(f"'{text}' overflows its {width} columns: use the filter real({width}), or drop the width")
    return text


def _whole(value: Any) -> int:
    if _single(value) != int(value):
        raise ValueError(f"{value} is not a whole number: round it, or draw it from a choice or a grid")
    return int(value)


def _integer(value: Any, width: int = 0) -> str:
    return _fitted(f"{_whole(value):{width}d}", width)


def _real(value: Any, width: int = 0) -> str:
    """The closest number that fits. It has a point, without which Fortran's F10.3 reads 5 as 0.005."""
    number = float(_written(_single(value)))

    def short(text: str) -> str:
        return re.sub(r"E\+?(-?)0*(?=\d)", r"E\1", text)

    if not width:
        return repr(number) if "." in repr(number) else repr(number).replace("e", ".0e")
    texts = [
        form for digits in range(_MOST_DIGITS) for form in (f"{number:#.{digits}f}", short(f"{number:#.{digits}E}"))
    ]
    fitting = [text for text in texts if len(text) <= width and (float(text) or not number)]
    if not fitting:
        raise ValueError(f"{value} does not fit into {width} columns")
    return min(fitting, key=lambda text: (abs(float(text) - number), len(text))).rjust(width)


def _percent(form: str, values: Any) -> str:
    """Python's `%`, but for fields that overflow and fractions that `%d` would cut off."""
    text = form % values
    listed = iter(values if isinstance(values, tuple) else (values,))
    for field in (field for field in _PERCENT.finditer(form) if field["kind"] != "%"):
        value = values[field["key"]] if field["key"] else next(listed)
        _written(_whole(value) if field["kind"] in "diu" else value)
        _fitted(f"%{field['spec']}" % (value,), field["width"])
    return text


class _Formatter(SandboxedFormatter):
    def format_field(self, value: Any, spec: str) -> str:
        _written(value)
        return _fitted(format(value, spec), _BRACES_WIDTH.findall(spec)[0])


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"%", "+", "-", "*", "/", "//", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return _percent(left, right)
        # Python would repeat or join these.
        for value in (_single(left), _single(right)):
            if isinstance(value, str) and _NUMERAL.fullmatch(value):
                raise ValueError(f"'{value}' is text: give it as a number, without quotes, or join texts with ~")
        return super().call_binop(context, operator, left, right)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if isinstance(value, BuiltinMethodType) and isinstance(form := value.__self__, str) and value == form.format:
            return lambda *values, **named: _Formatter(self).vformat(form, values, named)
        return super().wrap_str_format(value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "range": jinja2.sandbox.safe_range,
    "zip": zip,
    "abs": abs,
    "min": min,
    "max": max,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "radians")},
}
# Jinja's usual comments begin with {#, which would swallow part of a script such as ${#names[@]}.
_JINJA = _Sandbox(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    finalize=_written,
    comment_start_string="{{#",
    comment_end_string="#}}",
)
_JINJA.globals.clear()
_JINJA.filters |= {
    "real": _real,
    "integer": _integer,
    "format": lambda form, *values, **named: _percent(form, named or values),
}
# These would make a member depend on more than its inputs, or hide an input that is missing.
for _name in ("random", "default", "d"):
    del _JINJA.filters[_name]


@lru_cache(maxsize=256)
def _compiled(text: str) -> jinja2.Template:
    return _JINJA.from_string(text)
