import pytest
from pyspark.sql import functions as F

import rds_spark as rds


def test_population_from_collisions_and_from_overlap(spark):
    first, second = (
        spark.range(5000).select(F.pmod(F.xxhash64("id", F.lit(n)), F.lit(10**5)).alias("k")) for n in (1, 2)
    )
    for found in (rds.estimate_population(first, "k"), rds.estimate_population(first, "k", other=second)):
        assert 10**5 / 2 < found.lower <= 10**5 <= found.upper < 2 * 10**5
    with pytest.raises(rds.DataError, match="no key"):
        rds.estimate_population(first.where("k < 0"), "k")
