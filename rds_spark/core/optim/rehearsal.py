"""Scoring a row, which compiles the kernels that a fit will need."""

import numpy as np

from rds_spark.core.optim.losses import Loss, LossName
from rds_spark.core.optim.subsampled_hessian import standardized_norms


def rehearse(loss: LossName) -> None:
    ones = np.ones(1)
    Loss(loss).score(np.zeros((1, 1, 2)), ones, ones)
    standardized_norms(np.ones((1, 1)), ones, ones)
