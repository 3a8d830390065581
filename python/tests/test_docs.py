"""The Python of the manual runs, and the stubs have all that the extension module has."""

import ast
import re
import runpy
from pathlib import Path

import pytest

from costate import _native

ROOT = Path(__file__).parents[2]
BLOCKS = {
    f"{page}:{number}": code
    for page in ("README.md", "docs/python.md")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_of_the_manual_runs(name: str, tmp_path: Path) -> None:
    (tmp_path / "block.py").write_text(BLOCKS[name])
    runpy.run_path(str(tmp_path / "block.py"))


def test_the_example_for_scipy_finds_the_throw(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("sys.argv", ["fit"])
    names = runpy.run_path(str(ROOT / "python/examples/fit_with_scipy.py"))
    assert names["fit"].x == pytest.approx(names["truth"], abs=0.05)


def test_the_stubs_name_every_class_and_method() -> None:
    stubs = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
    declared = {
        node.name: node for node in stubs.body if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }
    assert set(declared) == {name for name in vars(_native) if not name.startswith("_")}
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            members = {
                getattr(m, "name", None) or getattr(m, "target", node).__dict__.get("id")
                for m in node.body
            }
            public = {
                member for member in vars(getattr(_native, name)) if not member.startswith("_")
            }
            assert {m for m in members if m and not m.startswith("_")} == public, name
