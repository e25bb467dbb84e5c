"""Regression summaries without Spark, against statsmodels and NumPy."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import sparse

import rds_spark as rds
from rds_spark.core.buffers import offsets_of
from rds_spark.core.envelope import Kind, seal, unseal
from rds_spark.core.features.encoding import UNMEASURED, Encoding
from rds_spark.core.regression.many_fits import fit_all
from rds_spark.core.regression.summary import KEY_TYPE, RegressionLayout
from rds_spark.core.sketches.column import SketchColumn, build_groups, contains, merge_groups
from rds_spark.core.sketches.layout import Additions, Header


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    found = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "z", "y"])
    found = found.assign(g=random.choice(["a", 'b"\n', "é"], rows), f=random.random(rows) < 0.5)
    return found.assign(
        y=found.y + found.x + (found.g == "a"), w=random.random(rows) + 0.1, one=7.0, twice=2 * found.x
    )


def layout_of(formula, weight=None):
    terms = [term.split(":") for term in formula.split()]
    columns = list(dict.fromkeys(name for term in terms for name in term))
    encoding = Encoding(columns, levels={it: [] for it in columns if it in "gf"}, terms=terms)
    return RegressionLayout.of(encoding, ["f"] * ("f" in columns), "y", weight)


def summarized(layout, *parts):
    summaries = [layout.new() for _ in parts]
    for summary, part in zip(summaries, parts, strict=True):
        summary.update(part)
    return functools.reduce(lambda a, b: a.merge(b), (rds.from_bytes(it.to_bytes()) for it in summaries))


def by_group(layout, rows, sizes):
    names = [*layout.encoding.columns, "y", *filter(None, [layout.stated["weight"]])]
    additions = Additions.of(layout.structs([pa.array(rows[it]) for it in names]), offsets=offsets_of(sizes))
    nothing = pa.array([], pa.binary()), np.zeros(len(sizes) + 1, np.int64)
    return build_groups(Header(layout, KEY_TYPE), additions, *nothing, final=True)


def test_parts_with_different_levels_merge_into_the_weighted_fit_of_all_rows():
    rows = table(3000).sort_values(["g", "f"], ascending=False)
    parts = [rows[start:end] for start, end in [(0, 1), (1, 1), (1, 400), (400, 1900), (1900, 3000)]]
    fit = summarized(layout_of("g x z f x:g", "w"), *parts).fit()
    peer = smf.wls("y ~ g + x + z + f + x:g", rows, weights=rows.w).fit()
    order = [1, 2, 4, 7, 3, 5, 6]
    assert fit.feature_names == ['g=b"\n', "g=é", "x", "z", "f=true", 'x:g=b"\n', "x:g=é"]
    assert [fit.intercept, *fit.coefficients] == pytest.approx(
        peer.params.iloc[[0, *order]].tolist(), rel=1e-10
    )
    assert fit.standard_errors == pytest.approx(peer.bse.iloc[order].tolist(), rel=1e-10)
    assert (fit.rows, fit.r_squared) == (3000, pytest.approx(peer.rsquared))
    assert fit.predict(rows) == pytest.approx(peer.fittedvalues.tolist())


def test_a_large_mean_and_a_bad_condition_cost_no_more_than_in_a_qr():
    steps = np.arange(3000.0)
    parts = [{"x": 1.7e12 + it, "y": 2 * it} for it in np.array_split(steps, 300)]
    assert summarized(layout_of("x"), *parts).fit().coefficients == pytest.approx([2], rel=1e-13)
    powers = np.vander(1 + steps / 3000, 8, increasing=True)[:, 1:]  # condition 4e7, so 1e15 when squared
    layout = RegressionLayout.of(Encoding(["v"], 7), [], "y")
    fit = summarized(layout, *({"v": it, "y": it.sum(axis=1)} for it in np.array_split(powers, 30))).fit()
    assert (fit.rank, fit.coefficients) == (8, pytest.approx(np.ones(7), abs=1e-6))


@pytest.mark.parametrize("formula", ["x z", "g x", "x twice one z", "g:f x:g", "g f g:f z"])
@pytest.mark.parametrize(
    "options",
    [(0, True, False), (0, False, False), (0.1, True, False), (0.1, True, True), (0.1, False, True)],
)
def test_all_groups_at_once_fit_as_each_alone_also_with_too_few_rows(formula, options):
    (l2, intercept, standardize), layout = options, layout_of(formula, "w")
    sizes = np.array([1, 2, 0, 3, 4, 5, 8, 8, 30, 200])
    rows = table(sizes.sum())
    cells = by_group(layout, rows, sizes)
    found = fit_all(layout, SketchColumn.open(cells).payloads, *options).to_pylist()
    assert (found[2]["rank"], found[2]["coefficients"], np.isnan(found[2]["intercept"])) == (0, [], True)
    for cell, together, start, size in zip(cells.to_pylist(), found, offsets_of(sizes), sizes, strict=False):
        if not size:
            continue
        fit, own = (
            rds.from_bytes(cell).fit(l2, intercept=intercept, standardize=standardize),
            rows[start:][:size],
        )
        present = [fit.feature_names.index(it) for it in together.pop("feature_names")]
        together["rank"] += bool(l2) * (len(fit.feature_names) - len(present))  # the cells without rows
        for name, value in together.items():
            expected = getattr(fit, name)[present] if isinstance(value, list) else getattr(fit, name)
            assert value == pytest.approx(expected, abs=1e-7, nan_ok=True), (name, size)
        if not l2:
            x = (
                np.column_stack([np.ones((size, int(intercept))), fit._encode(own)[0]])
                * np.sqrt(own.w.values)[:, None]
            )
            best, _, rank, _ = np.linalg.lstsq(x, own.y * np.sqrt(own.w), rcond=1e-12)
            assert (fit.rank, fit.predict(own)) == (rank, pytest.approx(x @ best / np.sqrt(own.w.values)))
            assert size > rank or np.isnan(fit.standard_errors).all()


def test_under_a_penalty_the_names_of_levels_do_not_matter():
    rows = table(60)
    renamed = rows.assign(g=rows.g.replace("a", "zz"))
    one, two = (summarized(layout_of("g x"), it).fit(0.5, unseen="zero") for it in (rows, renamed))
    assert one.predict(rows) == pytest.approx(two.predict(renamed))
    assert one.predict({"g": ["new"], "x": [0]}) == pytest.approx([one.intercept])


def test_unusable_rows_are_counted_and_an_overflow_fails_no_other_group():
    rows = table(30)
    rows.loc[0, "x"], rows.loc[1, "y"], rows.loc[2, ["w", "x"]], rows.loc[3, "g"] = (
        np.inf,
        np.nan,
        (0, np.nan),
        None,
    )
    rows.loc[0, "g"], rows.loc[29, "x"] = "only dropped", 1e200
    layout = layout_of("x g", "w")
    cells = by_group(layout, rows, np.array([2, 18, 10]))
    dropped, good, overflowed = fit_all(layout, SketchColumn.open(cells).payloads, 0, True, False).to_pylist()
    assert [(it["rows"], it["dropped"], it["rank"]) for it in (dropped, good, overflowed)] == [
        (0, 2, 0),
        (16, 1, 4),
        (10, 0, 0),
    ]
    both = rds.from_bytes(merge_groups(cells[:2], np.array([0, 2]), final=True)[0].as_py())
    assert (both.dropped, both.fit().coefficients) == (3, pytest.approx(good["coefficients"]))
    for cell, message in [(cells[0], "no rows to fit; 2 were dropped"), (cells[2], "Rescale")]:
        with pytest.raises(rds.DataError, match=message):
            rds.from_bytes(cell.as_py()).fit()
    with pytest.raises(rds.DataError, match="'w' has a negative weight, -1"):
        both.update(rows.assign(w=-1))
    assert both.rows == 16


def test_sparse_vectors_are_made_dense_in_steps(monkeypatch):
    monkeypatch.setattr("rds_spark.core.regression.summary._STEP_ENTRIES", 50)
    x = sparse.random(100, 3, 0.5, "csr", random_state=0)
    blank, layout = (RegressionLayout.of(Encoding(["v"], it), [], "y") for it in (UNMEASURED, 3))
    summary = blank.new().merge(summarized(layout, {"v": x, "y": x @ [1, 2, 3]}))
    assert (summary.rows, summary.fit().coefficients) == (100, pytest.approx([1, 2, 3]))
    with pytest.raises(rds.DataError, match="'v' had no vector"):
        blank.new().update({"v": x, "y": np.ones(100)})


def test_unlike_models_do_not_merge_and_too_many_levels_are_refused():
    with pytest.raises(rds.IncompatibleError, match=r"features \(\['x'\] and \['z'\]\)"):
        layout_of("x").new().merge(layout_of("z").new())
    with pytest.raises(rds.IncompatibleError, match="regression summary with a MinHash"):
        layout_of("x").new().merge(rds.MinHash())
    with pytest.raises(rds.LimitError, match="needs 3,000"):
        summarized(layout_of("g"), {"g": [str(it) for it in range(3000)], "y": np.ones(3000)})


def test_a_summary_contains_those_of_its_subsets_only():
    rows, layout = table(200), layout_of("x g")
    whole, again, part, other, moved = (
        summarized(layout, *it).to_bytes()
        for it in (
            [rows],
            [rows[50:], rows[:50]],
            [rows[rows.g != "a"]],
            [table(199, 1)],
            [rows.assign(y=rows.y + 0.01)],
        )
    )
    assert [contains(whole, it) for it in (again, part, other, moved)] == [True, True, False, False]
    assert not contains(part, whole)


def test_any_damage_under_a_valid_checksum_is_refused_or_harmless():
    body, refused = bytes(unseal(summarized(layout_of("x g"), table(9)).to_bytes())[1]), 0
    for damaged in [body[:at] for at in range(len(body))] + [
        body[:at] + b"1" + body[at + 1 :] for at in range(len(body))
    ]:
        try:
            summary = rds.from_bytes(seal(Kind.REGRESSION, damaged))
            assert summary.merge(summary).rows == 2 * summary.rows
        except rds.FormatError:
            refused += 1
    assert refused > len(body)
