"""The skewness, E[(x − x̄)³] / E[(x − x̄)²]^(3/2)."""

import numpy as np

from shoal.ensemble.estimators.statistics import Statistic


def skewness(sample):
    gaps = sample.values - sample.moments.mean
    return {"skewness": np.nanmean(gaps**3, axis=0) / np.nanmean(gaps**2, axis=0) ** 1.5}


SKEWNESS = Statistic(skewness)
