"""Compiling the kernels of a pass while Spark starts it."""

import contextlib
from collections.abc import Iterable

from rds_spark.core.envelope import Kind
from rds_spark.core.precompiling import precompiling
from rds_spark.core.sketches.rehearsal import rehearse
from rds_spark.sketches.specs import KeySpec, Spec, UnsizedBloomSpec


def precompiling_for(specs: Iterable[Spec], *, by_group: bool) -> contextlib.AbstractContextManager[None]:
    kinds: set[Kind] = set()
    for spec in specs:
        if isinstance(spec, KeySpec):
            kinds.add(spec.layout.KIND)
        elif isinstance(spec, UnsizedBloomSpec):
            kinds |= {Kind.MINHASH, Kind.BLOOM}
    return precompiling(rehearse, sorted(kinds), by_group) if kinds else contextlib.nullcontext()
