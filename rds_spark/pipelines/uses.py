"""What a job does with the columns of its input, which decides how the cells of a text file are typed."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from rds_spark.core.features.terms import split_product

Role: TypeAlias = Literal["key", "compared", "feature", "text"]
Items: TypeAlias = Sequence[str | None]

_NAME = r"(?:`(?:[^`]|``)+`|[^\W\d]\w*)"
_PATH = rf"{_NAME}(?:\.{_NAME})*"
_TEXT_FUNCTION = (
    r"substr\w*|left|right|lower|upper|\w?trim|\w*length|split\w*|regexp\w*|concat\w*|replace|\wpad"
    r"|\w+swith|contains|to_date|to_timestamp\w*|try_\w+|\w*hash\w*|md5|sha\d?"
)
_MENTION = re.compile(  # a string literal, or a name with what shows that SQL takes it as text
    rf"""'(?:\\.|[^'\\])*'|"[^"]*"|(?:\b({_TEXT_FUNCTION})\s*\(\s*)?(?<!\w)({_PATH}|(?<=\()\*)"""
    r"""(?!\w|\s*\()(?=(\s*(?:(?:not\s+)?(?:[ri]?like|in\s*\(|[!=]?=|<=?>)\s*['"]|is\s|as\s(?!.*\))))?)""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Uses:
    """Each item is a column's name or a SQL expression. A column that none of them names stays text."""

    keys: Items = ()
    """Only told apart, so a column that mixes numbers and words may be text."""
    compared: Items = ()
    """Sorted or filtered, where text would put 10 before 9."""
    features: Items = ()
    """Numbers or categories. An item may be a pattern, such as x*, or a product, such as a:b."""
    text: Items = ()
    written: Mapping[str, str] | None = None
    """If the rows are written: the SQL types that the output has for them. The name * stands for all."""

    def roles(self, columns: Sequence[str]) -> dict[str, set[Role]]:
        """Return the roles of each column that an item names."""
        spelled = {name.lower(): name for name in columns}
        found: dict[str, set[Role]] = {}

        def add(name: str, role: Role) -> None:
            name = re.sub("`(`?)", r"\1", name) if name not in spelled else name
            for it in [name] if name in spelled else spelled:
                if it == name or it.startswith(f"{name}.") or ("*" in name and fnmatch.fnmatchcase(it, name)):
                    found.setdefault(spelled[it], set()).add(role)

        given = self.keys, self.compared, self.features, self.text
        for role, items in zip(get_args(Role), given, strict=True):
            texts = [item.lower() for item in items if item]
            if role == "feature":
                texts = [it for text in texts for it in ([text] if text in spelled else split_product(text))]
            for item in texts:
                is_pattern = role == "feature" and "*" in item and fnmatch.filter(spelled, item)
                if role == "text" or is_pattern or item in spelled or re.fullmatch(_PATH, item):
                    add(item, role)
                    continue
                for function, name, operator in _MENTION.findall(item):
                    if name:
                        add(name, "key" if function or operator or name == "*" else "compared")
        return found
