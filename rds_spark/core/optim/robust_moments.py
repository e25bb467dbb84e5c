"""Each column's location and scale, robust to outliers such as 999999999 for "unknown"."""

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, dense, is_sparse
from rds_spark.core.features.moments import Moments

OUTLIER_RATIO = 30  # a column has outliers if its standard deviation is this many times its robust scale
ROBUST_ROWS = 200


def robust_moments(moments: Moments, sample: Matrix | None) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, variance and extent.

    With outliers, the first two are robust estimates, and the extent sqrt(n var) bounds their distance.
    Without, the extent is zero.
    """
    mean, variance = moments.mean, moments.variance
    if sample is None:
        return mean, variance, np.zeros(len(mean))
    location, scale = _location_and_scale(sample)
    has_outliers = (scale > 0) & (variance > (OUTLIER_RATIO * scale) ** 2)
    extent = np.sqrt(variance) * (has_outliers * moments.rows**0.5)
    return np.where(has_outliers, location, mean), np.where(has_outliers, scale**2, variance), extent


def _location_and_scale(sample: Matrix) -> tuple[Floats, Floats]:
    """Return each column's median and the 0.9 quantile of its absolute deviations.

    For a column that is mostly zero, return zero and the geometric mean of the nonzero magnitudes.
    """
    common, location = dense_columns(sample), np.zeros(sample.shape[1])
    if is_sparse(sample):
        columns, sizes = sample.indices[sample.data != 0], sample.data[sample.data != 0]
    else:
        rare = np.setdiff1d(np.arange(len(location)), common)
        rows, places = sample[:, rare].nonzero()
        columns, sizes = rare[places], sample[rows, rare[places]]
    counts = np.bincount(columns, minlength=len(location))
    scale, seen = np.zeros(len(location)), np.flatnonzero(counts)
    scale[seen] = np.exp(np.bincount(columns, np.log(np.abs(sizes)))[seen] / counts[seen])
    values = strided_rows(sample, ROBUST_ROWS, common)
    location[common] = np.median(values, axis=0)
    scale[common] = np.sort(np.abs(values - location[common]), axis=0)[9 * (len(values) - 1) // 10]
    return location, scale


def dense_columns(sample: Matrix) -> NDArray[np.intp]:
    """Return the columns that are not zero in most rows."""
    if is_sparse(sample):
        counts = np.bincount(sample.indices[sample.data != 0], minlength=sample.shape[1])
    else:
        counts = np.count_nonzero(sample, axis=0)
    return np.flatnonzero(2 * counts > sample.shape[0])


def strided_rows(sample: Matrix, least: int, columns: NDArray[np.intp]) -> Floats:
    return dense(sample[:: max(sample.shape[0] // least, 1)][:, columns])
