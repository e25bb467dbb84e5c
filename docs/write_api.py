"""Write docs/api.md from the public names' signatures and docstrings: python docs/write_api.py"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rds_spark as rds

PAGE = Path(__file__).with_name("api.md")

_OPENING = """# API reference

`import rds_spark as rds`. Each name has its promise here, and its options and an example in `help(name)`.
`docs/write_api.py` writes this page.
"""
# A name goes under the first heading that lists a part of its module's path.
_HEADINGS = {
    "Sketches and joins": {"sketches", "joins", "estimate"},
    "Least squares and linear algebra": {"linalg", "least_squares", "regression_summary", "decomposition"},
    "Optimization": {"optim", "sgd", "online"},
    "Similarity": {"similarity"},
    "Graphs and embeddings": {"graph", "embeddings", "topics"},
    "Tables and storage": {"pipelines", "storage", "loading", "engine"},
    "Errors": {"errors"},
}
# Functions return these, so their constructors are left out.
_RESULTS = {"Decomposition", "LeastSquaresFit", "MatrixProduct", "Regret", "SgdFit", "SkewReport"}
_RESULTS |= {"GraphReport", "RegressionSummary", "SketchUpdate", "TopicModel"}
# Members that only the library's own parts use.
_INTERNAL = {"diameter", "encoding", "farthest", "kind", "layout", "limits", "read", "state", "write"}
_MODULES = {
    "rds_spark.functions": ("Column functions", "S", "from rds_spark import functions as S"),
    "rds_spark.ml": ("Estimators", "ml", "from rds_spark import ml"),
}


def page() -> str:
    sections: dict[str, list[str]] = {heading: [] for heading in _HEADINGS}
    for name in sorted(rds.__all__, key=lambda name: (name[0].isupper(), name)):
        thing = getattr(rds, name)
        parts = set(thing.__module__.split("."))
        sections[next(it for it in _HEADINGS if _HEADINGS[it] & parts)] += _entry(f"rds.{name}", thing)
    for path, (heading, alias, statement) in _MODULES.items():
        module = importlib.import_module(path)
        entries = (_entry(f"{alias}.{name}", getattr(module, name)) for name in module.__all__)
        sections[heading] = [f"`{statement}`", "", *(line for entry in entries for line in entry)]
    return _OPENING + "".join(f"\n## {it}\n\n" + "\n".join(lines) + "\n" for it, lines in sections.items())


def _entry(name: str, thing: Any) -> Iterator[str]:
    is_class = inspect.isclass(thing)
    is_called = not is_class or not (issubclass(thing, Exception) or thing.__name__ in _RESULTS)
    yield f"- **`{name}`**{f'`{_parameters(thing)}`' if is_called else ''}: {_promise(thing)}"
    if is_class and (members := list(_members(thing))):
        yield "  Has " + ", ".join(f"`{member}`" for member in members) + "."


def _members(kind: type) -> Iterator[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rds_spark")]
    fields = {name: None for base in ours for name in inspect.get_annotations(base)}
    found = fields | {name: member for base in reversed(ours) for name, member in vars(base).items()}
    for name, member in sorted(found.items()):
        if not name.startswith("_") and name.islower() and name not in _INTERNAL:
            yield name + (_parameters(member) if inspect.isfunction(member) else "")


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return str(inspect.Signature(plain)).replace("'", '"').replace(", /", "")


def _promise(thing: Any) -> str:
    return " ".join(inspect.cleandoc(thing.__doc__).split("\n\n")[0].split())


if __name__ == "__main__":
    PAGE.write_text(page())
