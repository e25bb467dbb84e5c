"""Tables for the tests of graphs and embeddings."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def stored(spark, tmp_path):
    def stored(**columns):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet"
        pd.DataFrame(columns).to_parquet(file, row_group_size=5000)
        return spark.read.parquet(str(file))

    return stored


def values(df, key="id"):
    return np.array([row[-1] for row in df.orderBy(key).collect()])
