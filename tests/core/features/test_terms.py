"""Products of columns, against patsy's design matrices."""

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest

from rds_spark.core import records
from rds_spark.core.blocks import dense, is_sparse
from rds_spark.core.features.encoding import Encoding, MissingCounts

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        **{
            name: RANDOM.choice(list("abcd")[:size], 400) for name, size in zip("ghk", (3, 4, 2), strict=True)
        },
        **{name: RANDOM.normal(size=400) for name in "xz"},
    }
)
LEVELS = {name: sorted(set(ROWS[name])) for name in "ghk"}
VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def encoding_of(formula, intercept=True, baselines=True):
    terms = [term.split(":") for term in formula.split()]
    columns = sorted({name for term in terms for name in term})
    levels = {name: LEVELS[name] for name in columns if name in LEVELS}
    return Encoding(columns, terms=terms).with_levels(levels, intercept=intercept, baselines=baselines)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "formula", ["x z x:z", "g:x", "g:x x", "g h g:h", "g:h", "g g:h", "g:h g:k", "g:h:k h", "x:g x:h x:g:h z"]
)
def test_the_columns_are_a_basis_of_patsys_model(formula, intercept):
    encoding = encoding_of(formula, intercept)
    x, usable = encoding.encode([pa.array(ROWS[name]) for name in encoding.columns])
    ours = np.column_stack([np.ones((400, int(intercept))), x])
    theirs = np.asarray(patsy.dmatrix(" + ".join([str(int(intercept)), *formula.split()]), ROWS))
    assert usable is None
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == np.linalg.matrix_rank(theirs)
    assert np.linalg.matrix_rank(np.hstack([ours, theirs])) == ours.shape[1]
    for name, column in zip(encoding.names, x.T, strict=True):
        parts = [ROWS[it[0]] == it[2:] if "=" in it else ROWS[it] for it in name.split(":")]
        assert np.array_equal(column, np.prod(parts, axis=0))


def test_a_product_beside_its_margins_has_treatment_coding():
    assert encoding_of("k x x:k").names == ["k=b", "x", "x:k=b"]
    assert encoding_of("x:k").names == ["x:k=a", "x:k=b"]
    assert encoding_of("k x x:k", baselines=False).names == ["k=a", "k=b", "x", "x:k=a", "x:k=b"]


@pytest.mark.parametrize("form", ["array", "sparse"])
@pytest.mark.parametrize(("unseen", "expected"), [("null", False), ("zero", True)])
def test_a_vector_beside_columns_and_in_a_product(form, unseen, expected):
    rows = [[1.0, 2.0], [0.0, 3.0], None, [np.nan, 1.0], [4.0, 5.0]]
    sparse = [it and (0, 2, [0, 1], it) for it in rows]
    vectors = pa.array(rows) if form == "array" else pa.array(sparse, VECTOR)
    encoding = Encoding(
        ["x", "k", "v"], terms=[["v"], ["x"], ["v", "k", "x"]], lengths={"v": 2}, unseen=unseen
    )
    encoding = encoding.with_levels({"k": ["a", "b"]}, intercept=True, baselines=True)
    encoding = Encoding(**records.unpack(memoryview(records.pack(encoding.to_record()))))
    gaps = MissingCounts()
    x, usable = encoding.encode(
        [pa.array([2, 3, 1, 1, 7]), pa.array(["a", "b", "a", "a", "new"]), vectors], gaps
    )
    assert is_sparse(x) == (form == "sparse")
    assert encoding.names == ["v[0]", "v[1]", "x", "v[0]:k=a:x", "v[1]:k=a:x", "v[0]:k=b:x", "v[1]:k=b:x"]
    assert dense(x)[[0, 1, 4]].tolist() == [
        [1, 2, 2, 2, 4, 0, 0],
        [0, 3, 3, 0, 0, 0, 9],
        [4, 5, 7, 0, 0, 0, 0],
    ]
    assert usable.tolist() == [True, True, False, False, expected]
    assert str(gaps) == "Column 'v' has 1 null, 'v' has 1 null, NaN or infinite element"
