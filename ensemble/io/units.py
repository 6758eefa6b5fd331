"""Units that stand beside a name, in a header or an attribute."""

import re

import numpy as np

from shoal.core.errors import ShoalError

# For each unit that a problem may declare, how many of it one of each written unit is.
_FACTORS: dict[str, dict[str, float]] = {
    "m": {
        spelling: factor
        for spellings, factor in (
            ("m metre metres meter meters", 1.0),
            ("km kilometre kilometres kilometer kilometers", 1e3),
            ("dm", 0.1),
            ("cm centimetre centimetres centimeter centimeters", 0.01),
            ("mm millimetre millimetres millimeter millimeters", 0.001),
            ("ft foot feet", 0.3048),
            ("in inch inches", 0.0254),
        )
        for spelling in spellings.split()
    },
    "s": {"s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 0.001, "min": 60.0, "h": 3600.0},
    "1": dict.fromkeys(("1", "-", "–", "none", "count", "dimensionless", "unitless"), 1.0),
}
_SYMBOL = r"(?:[nuµμmcdhkMG]?(?:m|g|s|A|K|N|J|W|V|Pa|Hz|mol|[lL]|bar|rad)|°[CF]?|deg[CF]?|%|h|yr|psi|rpm)"
_FACTOR = rf"{_SYMBOL}(?:\^?-?\d|[²³])?"
_UNIT = re.compile(rf"(?:1/)?{_FACTOR}(?:[/*·. ]{_FACTOR})*")
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[{]((?:[^()\[\]{}]|\([^()]*\))*)[)\]}]", re.DOTALL)
_GAP = re.compile(r"\s+in\s+|\s*[/,]\s*|\s+|_")


def is_unit(text: str) -> bool:
    """Whether a cell holds a unit and nothing else: `m/s`, or anything in brackets."""
    if bracketed := _BRACKETED.fullmatch(text):
        return not bracketed[1]
    return bool(_UNIT.fullmatch(text)) or any(text in _FACTORS[base] for base in ("m", "s"))


def readings(header: str, underscore: bool) -> list[tuple[str, str]]:
    """Each way to split a header into a name and a unit. With `underscore`, `depth_mm` is split too."""
    found = [(bracketed[1], bracketed[2].strip())] if (bracketed := _BRACKETED.fullmatch(header)) else []
    if re.search(r"\w\[\d+\]$", header):
        return []  # `line[2]` is a part of `line`
    for gap in _GAP.finditer(header):
        unit = header[gap.end() :]
        # After a name, these two are more often "input" and "minimum".
        if is_unit(unit) and unit not in ("in", "min") and (underscore or gap[0] != "_"):
            found.append((header[: gap.start()], unit))
    return found


def is_same(one: str, other: str) -> bool:
    """Whether they are known to be spellings of one unit."""
    one, other = (re.sub(r"[\s^]", "", unit).replace("L", "l") for unit in (one, other))
    return one == other or any(one in known and known[one] == known.get(other) for known in _FACTORS.values())


def convert(values: np.ndarray, written: str, unit: str | None, what: str) -> np.ndarray:
    """From the `written` unit to the problem's. Where the problem declares none, a written unit is only a label."""
    written = written.strip("()[]{} ")
    if not (written and unit):
        return values
    # "Mm" is no millimetre, but a header may be in capitals throughout.
    factor = _FACTORS[unit].get(written.lower() if written.isupper() or len(written) > 2 else written)
    if factor is None:
        fix = "it is a pure number, so drop the unit" if unit == "1" else f"give it in {unit}"
        raise ShoalError(f"{what} is in '{written:.40}', which cannot be converted: {fix}")
    if factor == 1 or values.dtype.kind not in "fiu":
        return values
    # Dividing makes 70 mm the very number that 0.07 m is.
    return values / (1 / factor) if factor < 1 else values * factor
