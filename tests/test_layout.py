"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "rds_spark"
NODES = [(path, node) for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def test_only_the_jvm_package_touches_py4j_handles():
    handles = {"_jvm", "_jdf", "_jc", "_jsc", "_jsparkSession", "_gateway", "_judf"}
    users = {path.parent for path, node in NODES if isinstance(node, ast.Attribute) and node.attr in handles}
    assert users == {PACKAGE / "engine" / "jvm"}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []
