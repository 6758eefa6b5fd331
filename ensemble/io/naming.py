"""Which of a user's columns or variables is which input."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from shoal.core.errors import ShoalError
from shoal.core.problem import Problem, setting_names
from shoal.ensemble.io.units import readings

_LONGEST_NAME = 200
_MOST_LISTED = 12
_NUMBERED = re.compile(r"(.*\D)[\[(]?(\d+)[\])]?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
# A column such as `levee_no` labels its row, however like `levee_to` it is.
_LABELS = frozenset({"id", "no", "nr", "number", "index", "name", "label", "type"})


@dataclass(frozen=True)
class Wanted:
    """The `names` to look for, and the `units` of those that have one.

    The `optional` ones have a default, which a misspelt column would leave in force. The `fixed` ones are settings
    that members share; they are looked for only to be refused. With `words`, a column may be text. The `texts` are
    known to be, so that a code such as `01` stays as it is written.
    """

    names: Sequence[str]
    units: Mapping[str, str] = field(default_factory=dict)
    optional: Collection[str] = ()
    fixed: Collection[str] = ()
    words: bool = False
    texts: Collection[str] = ()

    @classmethod
    def by(cls, problem: Problem) -> "Wanted":
        varying = [*problem.inputs, *problem.uncertain]
        fixed = [name for name in setting_names(problem) if name not in (*varying, "constants", "components")]
        # A function has no outputs before it is tried, and any of its parameters may have a default.
        optional = problem.uncertain if problem.outputs else varying
        texts = [name for name, variable in problem.inputs.items() if variable.is_text]
        return cls([*varying, *fixed], problem.units, optional, fixed, problem.is_free, texts)


class Column(NamedTuple):
    """Where a name was found, and the unit beside it. `number` is the 3 of `line_3`."""

    place: int
    unit: str = ""
    number: int | None = None


def _letters(name: str) -> str:
    """What is left when case, spaces, hyphens and underscores do not count."""
    return re.sub(r"(?<=\w)[\s_.\-]+(?=\w|$)", "", name.strip()).casefold()


def candidates(headers: Iterable[str], wanted: Wanted) -> dict[str, list[Column]]:
    """For each wanted name that is there, the columns that name it best.

    Its exact spelling comes first, then another spelling, then one with a unit, then two or more numbered columns.
    """
    spelt: dict[str, list[str]] = {}
    for name in wanted.names:
        spelt.setdefault(_letters(name), []).append(name)

    def names(text: str) -> list[str]:
        return [text] if text in wanted.names else spelt.get(_letters(text), [])

    ranks: list[dict[str, list[Column]]] = [{}, {}, {}, {}]
    for place, header in enumerate(header.strip()[:_LONGEST_NAME] for header in headers):
        found = [(int(name != header), name, Column(place)) for name in names(header)]
        splits = [] if found else readings(header, underscore=any(wanted.units.values()))
        found = found or [(2, name, Column(place, unit)) for stem, unit in splits for name in names(stem)][:1]
        for stem, unit in [] if found else [(header, ""), *splits]:
            if parts := _NUMBERED.fullmatch(stem):
                found += [(3, name, Column(place, unit, int(parts[2]))) for name in names(parts[1].rstrip("[("))]
                if found:
                    break
        for rank, name, column in found:
            ranks[rank].setdefault(name, []).append(column)
    ranks[3] = {name: columns for name, columns in ranks[3].items() if len(columns) > 1}
    best = ranks[3] | ranks[2] | ranks[1] | ranks[0]
    return dict(sorted(best.items(), key=lambda item: item[1][0].place))


def match(
    headers: Sequence[str], wanted: Wanted, numeric: Callable[[int], bool], where: str
) -> dict[str, list[Column]]:
    """The column of each wanted name that is there, or its numbered columns in order.

    `numeric` tells whether the column at a place holds numbers. One that does, and is left over, is refused if it
    nearly names an input that would otherwise keep its default.
    """
    found = candidates(headers, wanted)
    used: dict[int, str] = {}
    for name, columns in found.items():
        columns.sort(key=lambda column: column.number or 0)
        numbers = [column.number for column in columns if column.number is not None]
        if len(columns) > max(1, len(set(numbers))):
            raise ShoalError(f"{where} has the column '{name}' twice: rename one")
        if {later - earlier for earlier, later in pairwise(numbers)} == {1, 2}:
            gap = next(number + 1 for number in numbers if number + 1 not in numbers)
            raise ShoalError(f"{where} lacks number {gap} among its columns of '{name}': add it, or renumber them")
        for place in (column.place for column in columns):
            if used.setdefault(place, name) != name:
                raise ShoalError(f"{where}: '{headers[place]}' could be '{used[place]}' or '{name}': spell it exactly")
    absent = [name for name in (*wanted.optional, *wanted.fixed) if name not in found]
    series = [name for name, columns in found.items() if columns[0].number is not None]
    for place, header in enumerate(headers):
        if place not in used and (near := _nearly(header[:_LONGEST_NAME], absent, series, wanted)) and numeric(place):
            raise ShoalError(
                f"{where}: '{header:.60}' nearly names an input: did you mean '{near}'? If not, give it an unlike name"
            )
    return found


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _nearly(header: str, absent: Sequence[str], series: Sequence[str], wanted: Wanted) -> str | None:
    """The absent name that a header misspells, shortens or adds words to, or the series of which it is a stray part."""
    stems = [stem for stem, _ in readings(header, underscore=False)] or [header]
    words = _words(stems[0])
    if not words or (len(words) > 1 and words[-1] in _LABELS):
        return None
    # So does a word that begins several names, such as `levee`.
    if sum(_words(name)[:1] == words for name in wanted.names) > 1:
        return None
    if words[-1].isdigit():
        for name in (name for name in series if _misspells("".join(words[:-1]), _letters(name))):
            return f"{name}_{words[-1]}"
    for name in sorted(absent, key=lambda name: -_likeness("".join(words), _letters(name))):
        if _misspells("".join(words), _letters(name)):
            return name
        if name in wanted.fixed:
            continue
        own = _words(name)
        extends = bool(own) and set(own) <= set(_words(header))
        if extends or (len(name) > 5 and _letters(name) in "".join(words)) or _shortens(words, own):
            return name
    return None


def _likeness(text: str, name: str) -> float:
    return difflib.SequenceMatcher(None, text, name).ratio()


def _misspells(text: str, name: str) -> bool:
    """One wrong letter in four passes in a short name, and one in five in a long one. So does any swap."""
    swapped = len(name) > 2 and sorted(text) == sorted(name)
    return swapped or _likeness(text, name) >= (0.75 if len(name) <= 5 else 0.8)


def _shortens(words: Sequence[str], own: Sequence[str]) -> bool:
    """As `visc`, `height` or `wave_ht` do."""
    if len(words) == 1:
        return len(words[0]) > 2 and any(word.startswith(words[0]) for word in own)

    def abbreviates(short: str, word: str) -> bool:
        rest = iter(word)
        return short[0] == word[0] and all(letter in rest for letter in short)

    orders = (words, words[::-1]) if len(words) == len(own) else ()
    return bool(set(words) & set(own)) and any(all(map(abbreviates, order, own)) for order in orders)


def describe(where: str, headers: Sequence[str], found: Mapping[str, Sequence[Column]], wanted: Wanted) -> str:
    """A line that tells which columns were used, as what, and which were not."""
    used = []
    for name, columns in found.items():
        first, last = headers[columns[0].place], headers[columns[-1].place]
        text = name if first == name else f"'{first}' as {name}"
        if len(columns) > 1:
            text = f"'{first}' to '{last}' as {name}"
        if columns[0].unit and wanted.units.get(name, "1") != "1":
            text += f" in {wanted.units[name]}"
        used.append(text)
    places = {column.place for columns in found.values() for column in columns}
    ignored = [header for place, header in enumerate(headers) if header and place not in places]
    if len(ignored) > _MOST_LISTED:
        ignored[_MOST_LISTED:] = [f"and {len(ignored) - _MOST_LISTED:,} more"]
    line = f"{where}: used {', '.join(used)}" + (f"; ignored {', '.join(ignored)}" if ignored else "")
    return " ".join(line.split())
