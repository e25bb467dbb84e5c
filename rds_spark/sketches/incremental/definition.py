"""A sketch table's definition: its groups, filter and specs, all as text that can be stored and compared."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.errors import ParameterError
from rds_spark.sketches import specs
from rds_spark.sketches.build import aggregate

GROUP = "__rds_group"
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""")
_ALL_COLUMNS = re.compile(r"(?:^|[(,])\s*\*")
# Spark calls these deterministic, since they are constant within a query.
_BEYOND_THE_ROW = re.compile(
    r"(?<![\w.])(?:current_(?:date|time|timestamp|user)\b|session_user\b|localtimestamp\b|_metadata\b"
    r"|(?:now|curdate|getdate|unix_timestamp)\s*\(\s*\))|\(\s*(?:select|with|from|table)\s",
    re.IGNORECASE,
)
_MOVING_LITERAL = re.compile(
    r"""(?:\b(?:date|timestamp\w*)|\bcast\s*\()\s*['"]\s*(?:now|today|yesterday|tomorrow)\s*['"]""",
    re.IGNORECASE,
)
_UTC = re.compile(r"(Etc/)?(UTC|GMT|Z)|\+00:00")


@dataclass(frozen=True)
class Definition:
    """Each text is a column's name or else a SQL expression."""

    by: tuple[str, ...]
    where: str | None
    sketches: Mapping[str, specs.Spec]

    @classmethod
    def of(
        cls, by: str | Sequence[str] | None, where: str | None, sketches: Mapping[str, specs.Spec]
    ) -> "Definition":
        if not sketches:
            raise ParameterError("Say what to build, as in users=rds.minhash('user').")
        for spec in sketches.values():
            if not isinstance(spec, specs.Spec):
                raise ParameterError(f"Expected a spec such as rds.minhash('user'), not {spec!r}.")
            if isinstance(spec, specs.UnsizedBloomSpec):
                raise ParameterError(
                    "A Bloom filter that grows needs a capacity. Give the distinct keys that it will reach."
                )
        groups = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
        definition = cls(groups, where, dict(sketches))
        for text in definition._texts():
            if not isinstance(text, str) or not text.strip():
                raise ParameterError(
                    f"The table stores its definition, so give a name or SQL as text, not {text!r}."
                )
        return definition

    def described(self) -> dict[str, Any]:
        """Return the stored form."""
        sketches = {name: spec.described() for name, spec in self.sketches.items()}
        return {"by": list(self.by), "where": self.where, "sketches": sketches}

    def time_zone(self, rows: DataFrame) -> str | None:
        """Return the session's zone, if an expression may depend on it."""
        names = {name.lower() for name in rows.columns}
        expressions = " ".join(text for text in self._texts(rows) if text.lower() not in names).lower()
        instants = [name for name, kind in rows.dtypes if re.search(r"\btimestamp\b", kind)]
        is_named = any(name.lower() in expressions for name in instants)
        is_zoned = re.search("unix|timestamp|zone|hour|date_trunc|date_format|window", expressions)
        return session_zone(rows) if is_named or is_zoned else None

    def require_repeatable(self, rows: DataFrame) -> None:
        """Refuse an expression whose value for a row may differ from one run to the next."""
        names = {name.lower() for name in rows.columns}
        for text in self._texts(rows):
            if text.lower() in names or (text.isidentifier() and text != self.where):
                continue
            words = {word.lower() for word in _BEYOND_THE_ROW.findall(_QUOTED.sub("''", text))}
            if words - names or _MOVING_LITERAL.search(text) or _is_random_or_window(rows, text):
                raise ParameterError(
                    f"{text!r} depends on more than its row, so updates would not add up to a rebuild. "
                    "Store its value in the source, or write it with constants."
                )

    def narrowed(self, rows: DataFrame) -> DataFrame:
        """Keep the columns that are mentioned: Spark prunes none across the edge of a micro-batch."""
        texts = self._texts(rows)
        if any(map(_ALL_COLUMNS.search, texts)):
            return rows
        mentioned = _mentioned(rows, " ".join(texts))
        return rows.select(*map(engine.quoted, mentioned or rows.columns[:1]))

    def aggregate(self, rows: DataFrame) -> DataFrame:
        """Return the sketches of these rows, by group."""
        wanted = {name: _resolved_spec(rows, spec) for name, spec in self.sketches.items()}
        return aggregate(self._chosen(rows), [_resolved(rows, text) for text in self.by], **wanted)

    def merge(self, sketches: DataFrame) -> DataFrame:
        """Merge the rows of each group into one."""
        inputs = {f"input {at}": name for at, name in enumerate(self.sketches)}
        aggregators = {it: self.sketches[it].merger(read, sketches.schema[it]) for read, it in inputs.items()}
        return engine.fold_by(sketches, self.groups_of(sketches), inputs, aggregators)

    def groups_of(self, sketches: DataFrame) -> list[str]:
        return [name for name in sketches.columns if name not in self.sketches]

    def keyed(self, sketches: DataFrame) -> DataFrame:
        """Add the group as one column, GROUP, which joins even where a part of it is null."""
        return _with_group(sketches, [F.col(engine.quoted(name)) for name in self.groups_of(sketches)])

    def among(self, sketches: DataFrame, groups: DataFrame, how: str = "left_semi") -> DataFrame:
        """Return the rows whose GROUP is in `groups`, or with "left_anti" the others."""
        return self.keyed(sketches).join(groups, GROUP, how).drop(GROUP)

    def contributions(self, rows: DataFrame) -> DataFrame:
        """Return GROUP, and all else of each row that its group's sketches depend on."""
        parts = [
            _column(rows, text).isNull() if isinstance(spec, specs.CountSpec) else _column(rows, text)
            for spec in self.sketches.values()
            for text in _inputs(spec, rows)
        ]
        grouped = _with_group(self._chosen(rows), [_column(rows, text) for text in self.by])
        return grouped.select(GROUP, *(part.alias(f"part{at}") for at, part in enumerate(parts)))

    def groups_in(self, rows: DataFrame, condition: str) -> list[Column]:
        """Return the parts of GROUP that are made from a column which `condition` mentions."""
        names = set(_mentioned(rows, condition))
        return [
            F.col(GROUP)[f"{GROUP}{at}"]
            for at, text in enumerate(self.by)
            if names & {*_mentioned(rows, text)}
        ]

    def meeting(self, sketches: DataFrame, condition: str) -> DataFrame | None:
        """Return each GROUP that meets a condition on the source, or None if it needs other columns."""
        plain = {text.lower() for text in self.by}
        names = [engine.quoted(name) for name in self.groups_of(sketches) if name.lower() in plain]
        groups = self.keyed(sketches).select(GROUP, *names)
        try:
            _ = groups.select(F.expr(condition)).schema  # a filter could reach the dropped columns
        except AnalysisException:
            return None
        return groups.where(condition).select(GROUP)

    def _texts(self, rows: DataFrame | None = None) -> list[str]:
        inputs = [text for spec in self.sketches.values() for text in _inputs(spec, rows)]
        return [*self.by, *inputs, *([] if self.where is None else [self.where])]

    def _chosen(self, rows: DataFrame) -> DataFrame:
        return rows if self.where is None else rows.where(self.where)


def session_zone(df: DataFrame) -> str:
    zone = str(df.sparkSession.conf.get("spark.sql.session.timeZone"))
    return "UTC" if _UTC.fullmatch(zone) else zone


def _mentioned(rows: DataFrame, text: str) -> list[str]:
    text = text.lower().replace("`", "")
    return [
        name
        for name in rows.columns
        if re.search(rf"(?<!\w){re.escape(name.lower().replace('`', ''))}(?!\w)", text)
    ]


def _inputs(spec: specs.Spec, rows: DataFrame | None) -> list[Any]:
    columns = spec.columns if rows is None else spec.columns_in(rows)
    return [*columns, *([] if spec.weight is None else [spec.weight])]


def _resolved(rows: DataFrame, text: Any) -> engine.ColumnLike:
    is_name = text.isidentifier() or text.lower() in (name.lower() for name in rows.columns)
    return text if is_name else F.expr(text)


def _column(rows: DataFrame, text: str) -> Column:
    return engine.column(rows, _resolved(rows, text))


def _resolved_spec(rows: DataFrame, spec: specs.Spec) -> specs.Spec:
    weight = None if spec.weight is None else _resolved(rows, spec.weight)
    columns = tuple(_resolved(rows, it) for it in spec.columns_in(rows))
    return dataclasses.replace(spec, columns=columns, weight=weight)


def _with_group(df: DataFrame, parts: Sequence[Column]) -> DataFrame:
    named = {f"{GROUP}{at}": part for at, part in enumerate(parts or [F.lit(0)])}
    widened = df.select("*", *(part.alias(name) for name, part in named.items()))
    return widened.withColumn(GROUP, F.struct(*named)).drop(*named)


def _is_random_or_window(rows: DataFrame, text: str) -> bool:
    """Ask the analyzer, which refuses both inside an aggregate. Other errors are reported later."""
    try:
        _ = rows.agg(F.count(F.expr(text))).schema
    except AnalysisException as error:
        return bool(re.search("non-?deterministic|window function", str(error).partition("\n")[0], re.I))
    return False
