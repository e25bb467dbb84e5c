"""The jobs that fit a model, and the one that applies it."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

import rds_spark as rds
from rds_spark.core.parameters import whole_number
from rds_spark.engine import require_new
from rds_spark.errors import DataError, ParameterError
from rds_spark.models.base import LinearModel
from rds_spark.models.inference import InferenceModel
from rds_spark.models.online import SavedLearner
from rds_spark.models.sequence import source_of
from rds_spark.pipelines.job import Names, Summary, check_options, job
from rds_spark.pipelines.jobs.convergence import require_convergence
from rds_spark.pipelines.jobs.features import FEATURES, feature_columns, keep_columns, require_columns
from rds_spark.pipelines.run import Run

_MOST_NUMBERS = 100_000  # in a summary
_BY_FEATURE = ("coefficients", "sketch_errors", "standard_errors", "p_values")
_CONSTRAINTS = {
    "non_negative": "NonNegative",
    "simplex": "Simplex",
    "ball": "Ball",
    "l1_ball": "L1Ball",
    "box": "Box",
}


@dataclasses.dataclass(kw_only=True)
class _Fitting:
    """The options of every job that fits a whole table.

    Args:
        model: A file to save the model in, for the predict job.
        output_column: What to call the prediction or the scores in the output.
    """

    features: Names = FEATURES
    model: str | None = None
    keep: Names | None = None
    output_column: str | None = None


@job(_Fitting, rds.lstsq)
def lstsq(
    run: Run,
    *,
    label: str = "label",
    l2: float | tuple[float, ...] | str = 0.0,
    absorb: Names | None = None,
    cluster: Names | None = None,
    **options: Any,
) -> Summary:
    """Fit least squares and print the coefficients. An output gets the rows with their predictions."""
    return _fit(run, rds.lstsq, label=label, l2=_penalties(l2), absorb=absorb, cluster=cluster, **options)


@job(_Fitting, rds.sgd)
def sgd(
    run: Run,
    *,
    label: str = "label",
    cluster: Names | None = None,
    constraint: str | None = None,
    start: str | None = None,
    **options: Any,
) -> Summary:
    """Fit a linear model and print the coefficients. An output gets the rows with their predictions.

    Args:
        start: The file of an earlier model of the same features, to begin from.
    """
    options |= {"constraint": _constraint(constraint), "start": start and run.load(start)}
    return _fit(run, rds.sgd, label=label, cluster=cluster, **options)


@job(_Fitting, rds.svd)
def svd(run: Run, *, k: int, **options: Any) -> Summary:
    """Find the k largest singular values and their vectors. An output gets the rows with their scores."""
    return _fit(run, rds.svd, k=k, **options)


@job(_Fitting, rds.svd)
def pca(run: Run, *, k: int, **options: Any) -> Summary:
    """Find the k directions of greatest variance. An output gets the rows with their scores."""
    return _fit(run, rds.pca, k=k, **options)


@job(rds.OnlineLearner, writes=False)
def online(
    run: Run,
    *,
    model: str,
    order_by: Names,
    batch_id: int = 0,
    features: Names = FEATURES,
    label: str = "label",
    weight: str | None = None,
    missing: Literal["error", "drop"] = "error",
    stream: str = "default",
    classes: Names | None = None,
    constraint: str | None = None,
    **options: Any,
) -> Summary:
    """Learn the rows one by one, in order, going on from the model that the last batch left.

    Args:
        model: The file that holds the learner. The first batch creates it, and each later one updates it.
        order_by: The columns that put the rows in order.
        batch_id: A number of its own for each batch, such as 20260131. A batch that was learned before is a
            retry, and is not learned again.
        weight: A column of row weights.
        missing: What to do about a null, NaN or infinity.
        stream: A name for each source of batches that numbers them on its own.
        loss: Any loss of the sgd job.
        intercept: Whether to learn an intercept.
        radius: A bound on the distance from zero to the best model.
        lipschitz: A bound on the norm of a gradient. By default the step adapts to those that it meets.
        horizon: With lipschitz, the number of rows that will be learned in all.
        step_size: A fixed step, in place of the one that bounds the regret.
        huber_delta: The residual at which Huber loss turns from quadratic to linear.
    """
    if run.overwrite:
        raise ParameterError(f"This job updates its model. To start anew, delete {model} or name another.")
    whole_number("batch_id", batch_id, 0)
    are_numbers = classes and all(it.removeprefix("-").isdecimal() for it in classes)
    labels = [int(it) if are_numbers else it for it in classes] if classes else None
    learner = rds.OnlineLearner(classes=labels, constraint=_constraint(constraint), **options)
    run.check_model(model, updates=True)
    saved = SavedLearner(learner, model)
    df = run.rows(features=[*features, label, weight], compared=order_by, text=_categories(learner.encoding))
    columns = feature_columns(df, features, [label, weight, *order_by])
    source = source_of(df, None, columns, label, weight, missing, order_by)
    rows = saved.learn(source, batch_id, stream, records_empty=False)  # its rows may yet arrive
    if rows == 0 and not run.allow_empty:
        raise DataError(
            f"Batch {batch_id} has no row that can be learned, so the model is as it was. "
            "If that is to be expected, pass --allow-empty."
        )
    if rows is None:
        warnings.warn(f"Batch {batch_id} was learned before, and is not learned again.", stacklevel=1)
    facts = {name: getattr(learner, name) for name in ("steps", "cumulative_loss", "classes")}
    if learner.encoding:
        facts["coefficients"] = _by_feature(learner.encoding.names, learner.coefficients)
        facts |= {"intercept": learner.intercept, "regret_bound": learner.regret_bound}
    return {"model": model, "rows": rows or 0, **facts}


@job()
def predict(
    run: Run,
    *,
    model: str,
    keep: Names | None = None,
    output_column: str | None = None,
    interval: float | None = None,
) -> Summary:
    """Write the rows with a saved model's predictions or scores, which are null where it cannot use a row.

    Args:
        model: The file that lstsq, sgd, online, pca, svd or embed saved.
        output_column: What to call the prediction or the scores.
        interval: A confidence, such as 0.95, at which to add each prediction's lower and upper end.
    """
    run.require_output()
    fit = run.load(model)
    if interval is not None and not isinstance(fit, InferenceModel):
        raise ParameterError(
            f"{model} holds a {type(fit).__name__}, which has no intervals. Leave out --interval."
        )
    if isinstance(fit, rds.TopicModel) and fit.column:
        df = run.rows(written=True)
    elif encoding := getattr(fit, "encoding", None):
        # The file may lack the highest index, and its 1 and 2 may be categories: take both from the model.
        width = {"numFeatures": encoding.length} if run.source.format == "libsvm" else {}
        absorbed = dict(zip(getattr(fit, "absorbed", ()), getattr(fit, "absorbed_types", ()), strict=True))
        text = _categories(encoding) + [name for name, kind in absorbed.items() if kind == ["string"]]
        keys = [name for name in absorbed if name not in text]
        df = run.rows(features=encoding.columns, keys=keys, text=text, written=True, defaults=width)
    else:
        raise ParameterError(
            f"{model} holds a {type(fit).__name__} that knows no columns. Give a model fitted on a table."
        )
    scored = fit.transform(df, **({"output": output_column} if output_column else {}))
    if interval is not None:
        scored = fit.with_intervals(scored, interval, output=output_column or "prediction")
    run.write(keep_columns(scored, df, keep))
    return {"model": model}


def _fit(run: Run, function: Callable[..., Any], **options: Any) -> Summary:
    """Fit, write the rows with their predictions or scores, save the model, and describe it."""
    asked = _Fitting(**{name: options.pop(name) for name in _Fitting.__annotations__ if name in options})
    check_options(function, asked.features, **options)
    run.check_model(asked.model)
    others = [options.get(role) for role in ("label", "weight", "frequency")]
    keys = [*(options.get("absorb") or ()), *(options.get("cluster") or ())]
    df = run.rows(features=[*asked.features, *others], keys=keys, written=True)
    output = asked.output_column or ("prediction" if "label" in options else "scores")
    if run.output:
        require_new(df, output)
        require_columns(df, asked.keep)
    fit = function(df, feature_columns(df, asked.features, [*others, *keys]), **options)
    require_convergence(fit, function, options)
    summary = {"model": asked.model, **_describe(fit)}
    if run.output:
        run.write(keep_columns(fit.transform(df, output=output), df, asked.keep))
    run.save(fit, asked.model)
    return summary


def _categories(encoding: Any) -> list[str]:
    return [name for name, it in encoding.levels.items() if isinstance(it[0], str)] if encoding else []


def _describe(fit: Any) -> Summary:
    """Return what the model has for each feature, by name, and each fact that is a single value."""
    facts = {name: it for name, it in inspect.getmembers(fit) if name[0] != "_" and name != "kind"}
    if isinstance(fit, LinearModel):
        arrays = [name for name in _BY_FEATURE if facts.get(name) is not None]
        shown = [
            "intercept",
            "classes",
            "separated",
            "cluster",
            "cluster_counts",
            "absorbed",
            "absorbed_counts",
        ]
        if report := facts.get("cross_validation"):
            facts["cross_validation"] = [
                dict(zip(report, it, strict=True)) for it in zip(*report.values(), strict=True)
            ]
            shown.append("cross_validation")
    else:
        arrays, shown = ["components"], ["singular_values", "explained_variance_ratio"]
    return {
        **{name: _by_feature(fit.feature_names, facts[name]) for name in arrays},
        **{name: facts[name] for name in shown if facts.get(name) is not None},
        **{name: value for name, value in facts.items() if np.isscalar(value)},
    }


def _by_feature(names: list[str], values: np.ndarray) -> dict[str, Any] | None:
    return dict(zip(names, values.T, strict=True)) if values.size <= _MOST_NUMBERS else None


def _penalties(given: float | tuple[float, ...] | str) -> float | Sequence[float]:
    if not isinstance(given, str):
        return given
    try:
        return [float(it) for it in given.split(",")] if "," in given else float(given)
    except ValueError:
        raise ParameterError(f"l2 must be a number, or numbers with commas between, not {given!r}.") from None


def _constraint(text: str | None) -> Any:
    if text is None:
        return None
    name, _, numbers = text.partition(":")
    try:
        if name == "box":
            lower, upper = (float(it) if it.strip() else None for it in numbers.split(","))
            if lower is None and upper is None:
                raise ValueError
            return rds.Box(lower, upper)
        return getattr(rds, _CONSTRAINTS[name])(*map(float, numbers.split(",") if ":" in text else ()))
    except ParameterError:
        raise
    except (KeyError, TypeError, ValueError):
        raise ParameterError(
            f"constraint must be non_negative, simplex, ball:RADIUS, l1_ball:RADIUS or box:LOWER,UPPER, "
            f"not {text!r}."
        ) from None
