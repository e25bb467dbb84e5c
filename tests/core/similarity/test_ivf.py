import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binom

from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.ivf import ItemSample, IvfQuantizer, calibrate
from rds_spark.core.similarity.routing import ItemBlock


def test_a_sample_depends_on_neither_order_nor_batches():
    offsets = np.cumsum([0, *np.random.default_rng(0).integers(1, 14, 400)])
    block = ItemBlock(2 * np.arange(400), Items.sets(offsets, np.arange(offsets[-1])))
    samples = [ItemSample(2000, 8, seed=0) for _ in range(3)]
    samples[0].update(block)
    for number, piece in enumerate(reversed(list(block.pieces(37)))):
        samples[1 + number % 2].update(piece)
    merged = samples[1].merge(samples[2])
    assert merged.block.refs.tolist() == samples[0].block.refs.tolist()
    assert 2000 - 8 * 14 < 8 * (len(merged.block.items.keys) + len(merged.block)) <= 2000
    assert merged.rows == 400


@pytest.mark.parametrize("wanted", [2, 11, 200])
def test_any_probed_cells_hold_enough_rows_even_for_outliers(wanted):
    rows = np.random.default_rng(5).standard_cauchy(size=(2000, 3))
    cells, enough = IvfQuantizer.fit(rows, 40).pruned(Items.vectors(rows), wanted)
    probes, _ = calibrate(np.ones((200, 1), int), 0.9, enough)
    sizes = np.bincount(cells.nearest(Items.vectors(rows), 1).ravel())
    assert sizes[cells.nearest(Items.vectors(rows), probes)].sum(axis=1).min() >= wanted
    assert probes < len(cells)


def test_calibrated_probes_reach_the_recall_on_other_queries():
    random = np.random.default_rng(4)
    rows, queries = random.normal(size=(4000, 4)), random.normal(size=(3000, 4))
    cells = IvfQuantizer.fit(rows, 64)
    true_cells = cells.nearest(Items.vectors(rows), 1).ravel()[cdist(queries, rows).argpartition(5)[:, :5]]
    probes, measured = calibrate(cells.probe_ranks(Items.vectors(queries[:1000]), true_cells[:1000]), 0.95)
    searched = cells.nearest(Items.vectors(queries[1000:]), probes)
    recall = (true_cells[1000:, :, None] == searched[:, None, :]).any(axis=2).mean()
    assert probes < 10
    assert recall >= 0.95
    assert measured.lower <= recall <= measured.upper


def test_a_sample_has_a_row_however_large():
    sample = ItemSample(100, 0, seed=0)
    sample.update(ItemBlock(2 * np.arange(5), Items.vectors(np.ones((5, 50)))))
    assert len(sample.block) == 1


def test_calibration_misses_its_recall_and_its_interval_only_as_often_as_stated():
    """Probe ranks are geometric, so p probes have a true recall of 1 - 0.95^p."""
    trials, short, outside = 300, 0, 0
    for seed in range(trials):
        probes, measured = calibrate(np.random.default_rng(seed).geometric(0.05, (400, 5)), 0.9)
        recall = 1 - 0.95**probes
        short += recall < 0.9
        outside += not measured.lower <= recall <= measured.upper
        assert recall < 0.96
    assert short <= binom.isf(1e-4, trials, 0.01)
    assert 0 < outside <= binom.isf(1e-4, trials, 0.05)
