"""Least squares for many summaries at once, on stacks of R factors. The answers are those of `lstsq`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import EPSILON
from rds_spark.core.buffers import Slices, offsets_of
from rds_spark.core.features.terms import omitted_supports
from rds_spark.core.regression.summary import RegressionLayout
from rds_spark.core.regression.triangles import Triangles, positions

_SCALARS = ("intercept", "intercept_standard_error", "r_squared", "residual_norm", "degrees_of_freedom")
FITS = pa.struct(
    {
        "feature_names": pa.list_(pa.string()),
        **dict.fromkeys(("coefficients", "standard_errors"), pa.list_(pa.float64())),
        **dict.fromkeys(_SCALARS, pa.float64()),
        **dict.fromkeys(("rank", "rows", "dropped"), pa.int64()),
    }
)

_STEP_ENTRIES = 1 << 19
_RANK_TOLERANCE, _UNIT_RATIO = 1e-13, 1e4  # as in core.linalg.factor


class Reduced(NamedTuple):
    """Stacks of the R of [x / scale, y] about their means `origin` + `offset`, which may be zero."""

    upper: Floats
    origin: Floats
    offset: Floats
    weight: Floats
    scale: Floats


def reduce(origin: Floats, upper: Floats, columns: Longs, *, intercept: bool, standardize: bool) -> Reduced:
    """Keep these `columns` of each summary, in this order, and its label. Column -1 is zeros."""
    count, width = columns.shape
    chosen = np.column_stack([columns, np.full(count, origin.shape[1] - 1)])
    is_whole = np.array_equal(chosen, np.broadcast_to(np.arange(origin.shape[1]), origin.shape))
    root, z = upper[:, 0, :1], upper[:, :, 1:]
    if not is_whole:
        origin = np.take_along_axis(origin, chosen, 1) * (chosen >= 0)
        z = np.take_along_axis(z, chosen[:, None], 2) * (chosen >= 0)[:, None]
    scale = np.ones((count, width + 1))
    if standardize:
        deviations = np.linalg.norm(z[:, 1:, :-1], axis=1) / root
        scale[:, :-1] = np.where(deviations > 0, deviations, 1.0)
        origin, z = origin / scale, z / scale[:, None]
    offset = z[:, 0] / root
    if intercept:
        z = z[:, 1:]
    else:
        z = np.concatenate([(z[:, 0] + origin * root)[:, None], z[:, 1:]], axis=1)
        origin = offset = np.zeros_like(origin)
    if not (is_whole and intercept):
        z = _r_factors(np.pad(z, [(0, 0), (0, max(width + 1 - z.shape[1], 0)), (0, 0)]))
    return Reduced(z, origin, offset, root[:, 0] ** 2, scale[:, :-1])


def fit_all(
    layout: RegressionLayout, payloads: Slices, l2: float, intercept: bool, standardize: bool
) -> pa.Array:
    """Return a struct of `FITS` for each summary. With no rows, or an overflow, it has rank 0 and NaN."""
    found, standardize = layout.read(payloads), standardize and l2 > 0
    keys, count = [*layout.plain_keys, *found.keys], len(found.rows)
    order = positions(keys, sorted(keys))
    is_kept = np.ones(len(found.indicators), bool) if l2 else _without_baselines(layout, found, intercept)
    kept_before = offsets_of(is_kept)[found.runs]
    widths = (found.plain + np.diff(kept_before)) * (found.rows > 0)
    offsets = offsets_of(widths)
    named, coefficients, errors = np.zeros(offsets[-1], np.int64), *np.full((2, offsets[-1]), np.nan)
    scalars, ranks = np.full((len(_SCALARS), count), np.nan), np.zeros(count, np.int64)

    for groups in _alike(found.widths, widths):
        origin, upper, indicators = found.unpacked(groups)
        plain = np.broadcast_to(np.arange(found.plain), (len(groups), found.plain))
        columns = np.hstack([plain, found.plain + indicators])
        places = order[columns]
        places[:, found.plain :][~is_kept[found.runs[groups, None] + np.arange(indicators.shape[1])]] = len(
            keys
        )
        chosen = np.argsort(places, axis=1)[:, : widths[groups[0]]]
        cells = offsets[groups, None] + np.arange(chosen.shape[1])
        named[cells] = np.take_along_axis(columns, chosen, 1)
        with np.errstate(all="ignore"):
            finite = np.isfinite(
                np.einsum("gij,gij->g", upper, upper) + np.einsum("gi,gi->g", origin, origin)
            )
            if finite.any():
                groups, cells = groups[finite], cells[finite]
                options = {"intercept": intercept, "standardize": standardize}
                reduced = reduce(origin[finite], upper[finite], chosen[finite], **options)
                solved = _solve(reduced, found.rows[groups], l2, intercept)
                coefficients[cells], errors[cells], ranks[groups], *rest = solved
                scalars[:, groups] = rest

    names = pa.array([layout.name(key) for key in keys], pa.string()).take(named)
    lists = [pa.ListArray.from_arrays(offsets.astype(np.int32), it) for it in (names, coefficients, errors)]
    numbers = [pa.array(it) for it in (*scalars, ranks, found.rows, found.dropped)]
    return pa.StructArray.from_arrays([*lists, *numbers], fields=list(FITS))


def _alike(stored: Longs, kept: Longs) -> Iterator[Longs]:
    """Yield the summaries that have rows, in stacks of equal widths."""
    shapes = stored * (stored.max(initial=0) + 1) + kept
    order = np.argsort(shapes, kind="stable")
    for groups in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1):
        if len(groups) and stored[groups[0]]:
            step = max(_STEP_ENTRIES // int(stored[groups[0]] + 1) ** 2, 1)
            yield from (groups[start : start + step] for start in range(0, len(groups), step))


def _without_baselines(layout: RegressionLayout, found: Triangles, intercept: bool) -> Mask:
    """Say which indicators are columns of their summary's fit. Its baselines are its own first levels."""
    encoding, is_kept = layout.encoding, np.ones(len(found.indicators), bool)
    ranks = {name: {it: at for at, it in enumerate(own)} for name, own in layout.levels(found.keys).items()}
    terms = np.array([key[0] for key in found.keys], np.int64)[found.indicators]
    groups = np.repeat(np.arange(len(found.rows)), np.diff(found.runs))
    for at, supports in enumerate(omitted_supports(encoding.factors, encoding.levels, intercept=intercept)):
        if not supports or not len(own := np.flatnonzero(terms == at)):
            continue
        starts = np.flatnonzero(np.diff(groups[own], prepend=-1))
        is_later = {}
        for place, name in enumerate(encoding.layout[at].levels, 1):
            of_keys = np.array([ranks[name][key[place]] if key[0] == at else 0 for key in found.keys])
            levels = of_keys[found.indicators[own]]
            is_later[name] = levels > np.repeat(
                np.minimum.reduceat(levels, starts), np.diff(starts, append=len(own))
            )
        for support in supports:
            is_kept[own[np.all([later == (name in support) for name, later in is_later.items()], axis=0)]] = (
                False
            )
    return is_kept


def _solve(reduced: Reduced, rows: Longs, l2: float, intercept: bool) -> tuple[Any, ...]:
    """Return the coefficients, their errors, the ranks, and then the `_SCALARS`."""
    upper, origin, offset, weight, units = reduced
    count, width = units.shape
    total, ridge, mean = _squares(upper[:, :, -1]), l2 * weight, (origin + offset)[:, :-1]
    if l2:
        penalty = np.sqrt(ridge)[:, None, None] * np.eye(width, width + 1)
        upper = _r_factors(np.concatenate([upper, penalty], axis=1))
    square, qty = upper[:, :-1, :-1], upper[:, :-1, -1].copy()
    scale = np.linalg.norm(square, axis=1)
    floor = _RANK_TOLERANCE * scale + 4 * EPSILON * np.sqrt(weight)[:, None] * np.abs(mean)

    # The basis B has B'HB = I for H = X'X + ridge I, or that on the columns' span.
    basis, rank, aliased = np.zeros_like(square), np.full(count, width), np.zeros((count, width + 1), bool)
    regular = (np.abs(np.einsum("gii->gi", square)) > floor).all(axis=1)
    basis[regular] = np.linalg.inv(square[regular])
    singular = ~(regular & (_squares(basis * floor[:, :, None]).sum(axis=1) < 1))
    if singular.any():
        parts = (it[singular] for it in (square, qty, scale, floor, mean, weight))
        basis[singular], qty[singular], rank[singular], aliased[singular] = _shortest(*parts)

    coefficients = np.einsum("gij,gj->gi", basis, qty)
    signed = np.column_stack([-coefficients, np.ones(count)])
    constant = (origin * signed).sum(axis=1) + (offset * signed).sum(axis=1)
    squares = _squares(np.einsum("gij,gj->gi", reduced.upper, signed))
    influence = np.concatenate([basis, -mean[:, None] @ basis], axis=1)
    unit, freedom = _squares(influence), (rows - intercept - rank).astype(np.float64)
    if l2:
        unit = np.maximum(unit - ridge[:, None] * _squares(influence @ basis.swapaxes(1, 2)), 0.0)
        freedom += np.minimum(ridge * _squares(basis).sum(axis=1), rank)
    unit[:, -1] += intercept / weight
    errors = np.sqrt(
        np.where(aliased | (freedom <= 1e-6)[:, None], np.nan, unit * (squares / freedom)[:, None])
    )
    scalars = (
        constant,
        errors[:, -1],
        np.where(total > 0, 1 - squares / total, 1.0),
        np.sqrt(squares),
        freedom,
    )
    return coefficients / units, errors[:, :-1] / units, rank + intercept, *scalars


def _shortest(
    square: Floats, qty: Floats, scale: Floats, floor: Floats, mean: Floats, weight: Floats
) -> tuple[Floats, Floats, Longs, Mask]:
    """By SVD: the basis of the minimum-norm solution, Q'y in it, the rank, and the aliased coefficients."""
    varies = scale > floor
    inverse = np.where(varies, 1 / floor, 0.0)
    left, values, right = np.linalg.svd(square * inverse[:, None])
    left, values, right = left[:, :, ::-1], values[:, ::-1], right.swapaxes(1, 2)[:, :, ::-1]
    is_null = values <= 1
    least = np.where(is_null, np.inf, values).min(axis=1)
    noise = np.maximum(1e-8, 10 * EPSILON * values[:, -1] / least)[:, None]
    null = right * is_null[:, None]
    aliased = np.sqrt(_squares(null)) > noise
    null *= aliased[:, :, None]

    # The norm is in the data's units, as far as their ratio allows.
    shortest = np.where(aliased & varies, scale, np.inf).min(axis=1, keepdims=True)
    stretch = np.where(aliased & varies, inverse * np.maximum(scale / _UNIT_RATIO, shortest), 0.0)
    stretch = np.where(stretch > 0, stretch / stretch.max(axis=1, keepdims=True), 1.0)[:, :, None]
    across = np.linalg.qr(null * stretch)[0] * is_null[:, None]
    basis = right * np.where(is_null, 0.0, 1 / values)[:, None] * stretch
    basis -= across @ (across.swapaxes(1, 2) @ basis)

    means = (mean * inverse)[:, None]
    sizes = (np.abs(means) @ np.abs(null))[:, 0] + weight[:, None] ** -0.5 / _RANK_TOLERANCE
    aliases_intercept = (np.abs(means @ null)[:, 0] > noise * sizes).any(axis=1)
    rotated, rank = np.einsum("gij,gi->gj", left, qty), (~is_null).sum(axis=1)
    return basis / stretch * inverse[:, :, None], rotated, rank, np.column_stack([aliased, aliases_intercept])


def _r_factors(stack: Floats) -> Any:
    return np.linalg.qr(stack, mode="r")


def _squares(stack: Floats) -> Floats:
    return np.einsum("...i,...i->...", stack, stack)
