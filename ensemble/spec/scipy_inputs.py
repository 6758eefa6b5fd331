"""Inputs whose distribution is one of SciPy's, by its name or as an object."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from shoal.core.distributions import Choice, Distribution, SciPy
from shoal.core.errors import ShoalError, suggestion
from shoal.core.settings import check
from shoal.ensemble.sampling.points import digest

_SPELLINGS = {"weibull": "weibull_min", "triangular": "triang", "exponential": "expon", "binomial": "binom"}


def is_scipy(spec: Any) -> bool:
    """Whether this is one of SciPy's distribution objects: a frozen one, or one such as `scipy.stats.Normal()`."""
    return hasattr(spec, "cdf") and (hasattr(spec, "ppf") or hasattr(spec, "icdf"))


def from_family(name: str, parameters: Mapping[str, float], written: dict[str, Any]) -> Distribution:
    from scipy import stats

    discrete = isinstance(getattr(stats, name), stats.rv_discrete)
    quantile, cdf = (partial(_method_of, name, method, parameters) for method in ("ppf", "cdf"))
    return SciPy(quantile, cdf if discrete else None, written, bool(parameters.get("loc", 0) % 1))


def _method_of(name: str, method: str, parameters: Mapping[str, float], values: np.ndarray) -> Any:
    """By its name, a distribution is far quicker to send to a worker than as an object."""
    from scipy import stats

    return getattr(getattr(stats, name), method)(values, **parameters)


def from_name(kind: str, keys: dict[str, Any], where: str, others: Collection[str] = ()) -> Distribution:
    """`keys` are its parameters. `others` are the names to suggest if SciPy has no such family."""
    from scipy import stats

    name = kind.removeprefix("scipy.stats.")
    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        fix = f"did you mean '{_SPELLINGS[name]}'?" if name in _SPELLINGS else suggestion(kind, others)
        raise ShoalError(f"{where}: there is no distribution '{kind}' here or in scipy.stats: {fix}")
    parameters = check(dict[str, float], keys, where)
    takes = f"{family.shapes}, " * bool(family.shapes) + "loc" + ", scale" * isinstance(family, stats.rv_continuous)
    try:
        valid = np.isfinite(family.ppf(0.5, **parameters))
    except TypeError:
        valid = False
    if not valid:
        raise ShoalError(f"{where}: scipy.stats.{name} cannot have {parameters}: give valid {takes}")
    written = {
        key: value if math.isfinite(value) else str(value) for key, value in parameters.items()
    }  # JSON has no inf
    return from_family(name, parameters, {"distribution": f"scipy.stats.{name}", **written})


def from_object(given: Any, where: str) -> Distribution:
    """One of SciPy's own families is as if it were named. Any other is known by its quantiles."""
    from scipy import stats

    family, quantile = getattr(given, "dist", given), getattr(given, "ppf", None) or given.icdf
    name = str(getattr(family, "name", type(family).__name__))
    try:
        median = quantile(0.5)
    except TypeError:
        raise ShoalError(f"{where}: {name} lacks its parameters: call it with them, as in beta(2, 5)") from None
    if np.ndim(median) or not np.isfinite(median):
        raise ShoalError(f"{where}: {name} has the median {median!s:.40}: give it valid parameters, each one number")
    if hasattr(family, "xk"):
        values = family.xk + (median - family.ppf(0.5))
        return Choice(tuple((values if (values % 1).any() else values.astype(int)).tolist()), tuple(family.pk.tolist()))
    own: Any = getattr(stats, name, None)
    if type(own) is type(family) and (own.a, own.b) == (family.a, family.b):
        order = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        keys = dict(zip(order, getattr(given, "args", ()), strict=False)) | getattr(given, "kwds", {})
        if not any(map(np.ndim, keys.values())):
            return from_name(name, keys, where)
    quantiles = np.asarray(quantile(np.linspace(0, 1, 1001).clip(1e-6, 1 - 1e-6)), float)
    discrete = hasattr(given, "pmf") and not (quantiles % 1).any() and np.abs(quantiles).min() < 1e12
    written = {"distribution": name, "quantiles": digest(np.char.mod("%.10g", quantiles))}
    return SciPy(quantile, given.cdf if discrete else None, written)
