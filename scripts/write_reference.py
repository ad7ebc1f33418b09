"""Writes the manual's pages on commands, environment variables and the Python API.

    write_reference.py PROGRAM FOLDER

The first two come from the program. The third comes from the package's source, which is only
parsed, so that neither a build of it nor Ray is needed.
"""

from __future__ import annotations

import ast
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent / "python/weightcast"
_NOTICE = "<!-- Written by `make docs`, from the source. Make changes there. -->\n\n"
_LONGEST_LINE = 88
_INTRODUCTION = """# Python API

[Python](../python.md), [Live weights](../live.md) and [Ray](../ray.md) show how to use these. A
path can be a string, bytes or a `pathlib.Path`. Each `**options` takes one of the
[sets of keywords](#keywords) at the end of this page.
"""
_KEYWORDS = """## Keywords

Each keyword is the [command's flag](commands.md) of the same name, with `_` in place of `-`, and
has the same default. [Python](../python.md#options) explains `on_progress`, `cancellation` and
`token`, which have no flag.
"""

Definition = ast.FunctionDef | ast.ClassDef


class Package:
    def __init__(self, folder: Path) -> None:
        self.definitions: dict[str, Definition] = {}
        self._sources: dict[str, list[str]] = {}
        # The stub comes first, since the package's own classes take some of its names.
        for path in [folder / "_native.pyi", *sorted(folder.rglob("_*.py"))]:
            text = path.read_text()
            for node in ast.parse(text).body:
                if isinstance(node, Definition):
                    self.definitions[node.name] = node
                    self._sources[node.name] = text.splitlines()

    def fields(self, owner: ast.ClassDef) -> str:
        """As they stand in the source, since their comments say what they mean."""
        fields = [node for node in owner.body if isinstance(node, ast.AnnAssign)]
        if not fields:
            return ""
        lines = self._sources[owner.name][fields[0].lineno - 1 : fields[-1].end_lineno]
        return re.sub(r" = [^#\n]*?(?=  #|$)", "", textwrap.dedent("\n".join(lines)), flags=re.M)


def exported(module: Path) -> list[str]:
    for node in ast.parse(module.read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    raise ValueError(f"{module} has no __all__")


def _code(text: str) -> str:
    return f"```python\n{text}\n```\n"


def _plain(text: str) -> str:
    text = re.sub(r"Unpack\[(\w+)\]", r"\1", text).replace("[_Parameters, _Result]", "")
    return text.replace("_native.", "").replace("'", '"')


def signature(function: ast.FunctionDef, name: str) -> str:
    result = (
        "" if function.name == "__init__" else f" -> {ast.unparse(function.returns or function)}"
    )
    if any(ast.unparse(decorator) == "property" for decorator in function.decorator_list):
        return _plain(name + result.replace(" ->", ":"))
    # At the commas that are outside of brackets.
    parameters = re.split(r", (?![^\[]*\])", ast.unparse(function.args))
    parameters = [
        re.sub(r"(:.*)=", r"\1 = ", one) for one in parameters if one not in ("self", "cls")
    ]
    line = _plain(f"{name}({', '.join(parameters)}){result}")
    if len(line) <= _LONGEST_LINE:
        return line
    return _plain("".join([f"{name}(\n", *(f"    {one},\n" for one in parameters), f"){result}"]))


def _documented(node: Definition, name: str) -> Iterator[str]:
    if not (text := ast.get_docstring(node)):
        raise ValueError(f"{name} has no docstring")
    yield f"{text}\n"


def _function(function: ast.FunctionDef, name: str) -> Iterator[str]:
    yield _code(signature(function, name))
    yield from _documented(function, name)


def _class(package: Package, owner: ast.ClassDef) -> Iterator[str]:
    yield from _documented(owner, owner.name)
    if owner.bases:
        yield f"It is a kind of {' and of '.join(f'`{ast.unparse(b)}`' for b in owner.bases)}.\n"
    if fields := package.fields(owner):
        yield _code(fields)
    for method in owner.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        if method.name == "__init__" and ast.get_docstring(method):
            yield from _function(method, owner.name)
        elif not method.name.startswith("_"):
            yield f"#### {owner.name}.{method.name}\n"
            yield from _function(method, method.name)


def _section(package: Package, heading: str, names: list[str]) -> Iterator[str]:
    yield f"## {heading}\n"
    for name in names:
        yield f"### {name}\n"
        node = package.definitions[name]
        yield from (
            _class(package, node) if isinstance(node, ast.ClassDef) else _function(node, name)
        )


def _keywords(package: Package) -> Iterator[str]:
    yield _KEYWORDS
    for name, node in package.definitions.items():
        if not name.endswith("Keywords") or not isinstance(node, ast.ClassDef):
            continue
        yield f"### {name}\n"
        if bases := [ast.unparse(base) for base in node.bases if ast.unparse(base) != "TypedDict"]:
            links = " and ".join(f"[{base}](#{base.lower()})" for base in bases)
            yield f"All of {links}{', and:' if package.fields(node) else '.'}\n"
        if fields := package.fields(node):
            yield _code(_plain(fields))


def python_page() -> str:
    package = Package(_PACKAGE)
    names = exported(_PACKAGE / "__init__.py")
    functions = [name for name in names if name.islower()]
    on_ray = sorted(exported(_PACKAGE / "ray/__init__.py"), key=lambda name: name[0].isupper())
    parts = [
        _INTRODUCTION,
        *_section(package, "Functions", functions),
        *_section(package, "Classes", [name for name in names if name not in functions]),
        *_section(package, "In weightcast.ray", on_ray),
        *_keywords(package),
    ]
    return "\n".join(parts)


def main(program: str, folder: str) -> None:
    pages = {
        "commands.md": subprocess.check_output([program, "commands-page"], text=True),
        "environment.md": subprocess.check_output([program, "environment-page"], text=True),
        "python.md": python_page(),
    }
    for name, text in pages.items():
        Path(folder, name).write_text(_NOTICE + text)


if __name__ == "__main__":
    main(*sys.argv[1:])
