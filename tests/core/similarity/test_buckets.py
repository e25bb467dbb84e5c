import pickle

import numpy as np
import pytest

from rds_spark.core.similarity import buckets
from rds_spark.core.similarity.readers import BandKeys
from rds_spark.core.similarity.routing import rehashed
from rds_spark.errors import LimitError


def groups_of_one_bucket(count, complete, others=0):
    refs = rehashed(np.arange(count)) & ~1 | (np.arange(count) < others)
    table = buckets.entries(
        refs, BandKeys(np.arange(count), np.full(count, 80), np.full((count, 1), 7 << 40))
    )
    stats = buckets.BucketStats(buckets.Bitmap(count), 0)
    parts = buckets.memberships(table, stats, across=others > 0, complete=complete, group_bytes=10_000)
    found = np.concatenate(list(parts))
    return np.array([np.isin(refs, found[found[:, 1] == group, 0]) for group in np.unique(found[:, 1])], int)


def test_a_huge_bucket_is_split_so_that_all_pairs_meet_or_all_meet_one_row():
    complete, cut = groups_of_one_bucket(500, True), groups_of_one_bucket(500, False)
    assert (complete.T @ complete).all()
    assert complete.sum(axis=1).max() < 200
    assert sorted(cut.sum(axis=0)) == [1] * 499 + [len(cut)]
    with pytest.raises(LimitError, match="30,000 rows are so alike"):
        groups_of_one_bucket(30_000, True)


def test_many_copies_of_a_row_of_the_other_table_travel_once():
    groups = groups_of_one_bucket(30_000, True, others=1)
    assert groups.sum(axis=0).tolist() == [len(groups)] + [1] * 29_999


@pytest.mark.parametrize(("count", "most_bytes"), [(100, 1000), (100_000, 401_000)])
def test_a_bitmap_travels_in_no_more_bytes_than_it_needs(count, most_bytes):
    bitmap = buckets.Bitmap(100_000)
    bitmap.update(rehashed(np.arange(count)))
    assert len(sent := pickle.dumps(bitmap)) < most_bytes
    assert (pickle.loads(sent).bits == bitmap.bits).all()
