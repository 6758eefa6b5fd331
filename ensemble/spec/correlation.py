"""A study's `correlation`, checked against its inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from shoal.core.distributions import Distribution, Scalar
from shoal.core.errors import ShoalError, suggestion
from shoal.ensemble.sampling.copula import Copula, copulas


def _triples(given: Any) -> Any:
    given = () if given is None else given
    if not (isinstance(given, list | tuple) and all(isinstance(row, list | tuple) and len(row) == 3 for row in given)):
        raise ValueError("give a list of pairs, each with its Spearman coefficient, such as [[a, b, 0.6]]")
    return given


Correlations = Annotated[tuple[tuple[str, str, float], ...], BeforeValidator(_triples)]


def correlate(
    written: Sequence[tuple[str, str, float]], drawn: Mapping[str, Distribution], listed: Collection[str]
) -> tuple[dict[str, Distribution], tuple[Copula, ...]]:
    """The distributions to draw from, and the copulas that join them.

    Args:
        written: Pairs of inputs, each with its Spearman coefficient.
        drawn: The inputs that have a distribution.
        listed: The names of the others.
    """
    pairs, marginals = dict[tuple[str, str], float](), dict[str, Scalar]()
    for a, b, rank in written:
        both = {name: _marginal(name, drawn, listed) for name in (a, b)}
        if a == b:
            raise ShoalError(f"correlation: '{a}' is paired with itself: name two inputs")
        if not -1 <= rank <= 1:
            raise ShoalError(f"correlation: that of {a} and {b} is {rank:g}: give one from -1 to 1")
        if pairs.setdefault((min(a, b), max(a, b)), rank) != rank:
            raise ShoalError(f"correlation: {a} and {b} are given two coefficients: keep one")
        marginals |= both if rank else {}
    joined = copulas(marginals, {pair: rank for pair, rank in pairs.items() if rank}) if marginals else ()
    return {**drawn, **marginals}, joined


def _marginal(name: str, drawn: Mapping[str, Distribution], listed: Collection[str]) -> Scalar:
    if name in listed:
        raise ShoalError(f"correlation: '{name}' is given by its values, and is not drawn: give it a distribution")
    if name not in drawn:
        raise ShoalError(f"correlation: there is no uncertain input '{name}': {suggestion(name, drawn)}")
    if not isinstance(marginal := drawn[name], Scalar):
        raise ShoalError(f"correlation: '{name}' is a field: name inputs that are single numbers")
    return marginal.rising()
