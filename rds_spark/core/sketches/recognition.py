"""Noticing that the keys of a new sketch are stored sketches, which were meant to be merged."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.keys import Keys
from rds_spark.errors import ParameterError

OPENING_BYTES = 16
_LG_K = "(0[4-9A-F]|1[0-5])"
OPENINGS = "^({})".format(
    "|".join(
        [
            "52445389010[1-8]",  # our envelope
            "0[1-3]0303..00[0-3][AE]CC93|01030300001E0000$|0[12]0403[0-3].0[1-4]1ACC93",  # theta
            f"020107{_LG_K}03[01][048C]0[0-7]0[048]($|......[0-3].)",  # HLL, as a list
            f"030107{_LG_K}[01].[01][08]000[159]....0[0-3]00|0A0107{_LG_K}[01].[0-3][08][0-3].0[26A].{{14}}[04][0-3]",
            "02010F0[13]....080[01]$|02020F0[46]....080[01]|05010F0[02]....080[01].{12}0000",  # KLL
        ]
    )
)
"""Matches the first `OPENING_BYTES` of a stored sketch in hexadecimal, and under 1e-12 of random keys."""
SKETCH_OF_SKETCHES = (
    "These keys are stored sketches, so this would count sketches and not the keys in them. To roll them up, "
    "use rds.merged, S.merge_agg or rds_merge_agg. To sketch the bytes themselves, pass their hex()."
)


def refuse_sketches(keys: Keys) -> Keys:
    """Return `keys`, unless the first of them is a stored sketch."""
    if keys.type == ("binary",) and (column := keys.columns[0]).null_count < len(column):
        first = column[pc.index(column.is_valid(), pa.scalar(True)).as_py() if column.null_count else 0]
        if re.match(OPENINGS, (first.as_py() or b"")[:OPENING_BYTES].hex().upper()):
            raise ParameterError(SKETCH_OF_SKETCHES)
    return keys
