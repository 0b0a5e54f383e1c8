"""The rules of the source's layout that the import contracts cannot say."""

import ast
import graphlib
import itertools
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("session", "zoo", "experiments")
NAMED_TUPLE = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
#: Other libraries' own names: `os._exit`, and those of Numba's compiled library.
FOREIGN = {"_exit", "_final_module", "_ensure_finalized"}


def parse(root, packages):
    """Each module's syntax tree, by its dotted name. A package's name ends in `__init__`."""
    paths = (path for package in packages for path in sorted((root / package).rglob("*.py")))
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): ast.parse(path.read_bytes())
        for path in paths
    }


def imported(module, tree, modules):
    """The modules that `tree` imports, at any depth and under any condition."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            choices = [[alias.name] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = module.split(".")[: -node.level] if node.level else []
            source = ".".join(filter(None, [*parents, node.module]))
            choices = [[f"{source}.{alias.name}", source] for alias in node.names]
        else:
            continue
        for names in choices:
            files = (file for name in names for file in (name, f"{name}.__init__"))
            yield from itertools.islice((file for file in files if file in modules), 1)


def circle(modules):
    """Some modules that import each other in a circle, or None."""
    edges = {name: set(imported(name, tree, modules)) for name, tree in modules.items()}
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def is_own(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def members(tree):
    """The names that the classes of a module define, in their bodies or on `self`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            for statement in node.body:
                if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                    yield statement.name
                elif isinstance(statement, ast.AnnAssign):
                    yield ast.unparse(statement.target)
                elif isinstance(statement, ast.Assign):
                    yield from map(ast.unparse, statement.targets)


def reaches(modules):
    """Each use of an underscored name by a module that does not define it."""
    for module, tree in modules.items():
        allowed = {*members(tree), *NAMED_TUPLE, *FOREIGN}
        for node in ast.walk(tree):
            names = []
            if isinstance(node, ast.ImportFrom):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.Attribute):
                names = {node.attr} - allowed
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
                texts = (each.value for each in node.args[1:2] if isinstance(each, ast.Constant))
                names = set(map(str, texts)) - allowed
            yield from (f"{module}:{node.lineno} {name}" for name in names if is_private(name))


@pytest.fixture(scope="module")
def source():
    return parse(ROOT, PACKAGES)


def test_the_library_has_few_loose_modules():
    loose = [path.name for path in (ROOT / "session").glob("*.py") if path.stem != "__init__"]
    assert 0 < len(loose) <= 10, loose


def test_no_files_import_each_other_in_a_circle(source):
    assert circle(source) is None


def test_no_module_reaches_for_anothers_underscored_names(source):
    found = list(reaches(source))
    assert not found, "\n".join(found)


def planted(tmp_path, **files):
    (tmp_path / "pack").mkdir()
    for name, text in {"__init__": "", **files}.items():
        (tmp_path / "pack" / f"{name}.py").write_text(text)
    return parse(tmp_path, ["pack"])


@pytest.mark.parametrize(
    "back",
    [
        "import pack.a",
        "from pack import a",
        "from .a import name",
        "if TYPE_CHECKING:\n    from pack.a import name",
        "def late():\n    from pack.a import name",
    ],
)
def test_a_planted_circle_is_found(tmp_path, back):
    modules = planted(tmp_path, a="from pack.b import name", b="import pack.c", c=back)
    assert set(circle(modules)) == {"pack.a", "pack.b", "pack.c"}


@pytest.mark.parametrize(
    "use",
    [
        "from pack.a import _hidden",
        "a._hidden",
        "thing._hidden = 1",
        "getattr(thing, '_hidden')",
        "class Child(Base): size = lambda self: self._hidden",
    ],
)
def test_a_planted_reach_is_found(tmp_path, use):
    owner = "class Base:\n    def same(self, other):\n        self._hidden = other._hidden"
    assert list(reaches(planted(tmp_path, a=owner, b=use))) == ["pack.b:1 _hidden"]
