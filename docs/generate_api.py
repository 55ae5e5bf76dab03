"""Write the API reference from the docstrings: `python docs/generate_api.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import fastlinreg as flr
from fastlinreg.sklearn import LinearRegression

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = (
    "# API reference\n\n`python docs/generate_api.py` writes this page from the docstrings."
)


def format_signature(name: str, function: object) -> str:
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring(member: object) -> str:
    """NumPy's sections as lists. The examples are left to `help`."""
    text = (inspect.getdoc(member) or "").partition("\nExamples\n")[0]
    summary, *sections = re.split(r"(?m)^(\w+)\n-+\n", text)
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2]):
        entries, _, remark = body.strip().partition("\n\n")
        lines = []
        for entry in re.split(r"\n(?! )", entries):
            heading, _, description = entry.partition("\n")
            names, _, kind = heading.partition(" : ")
            details = " ".join(description.split())
            lines.append(f"- `{names}`{f' ({kind})' * bool(kind)}{f': {details}' * bool(details)}")
        parts += [f"{title}:", "\n".join(lines), remark]
    return "\n\n".join(part for part in parts if part)


def iterate_members(cls: type, base: type | None) -> Iterator[tuple[str, object]]:
    """The public members that this package defines, other than those of `base`."""
    for name, member in inspect.getmembers(cls):
        module = getattr(getattr(member, "fget", member), "__module__", None) or ""
        is_inherited = member is getattr(base, name, None)
        if module.startswith("fastlinreg") and name[0] != "_" and not is_inherited:
            yield name, member


def iterate_class_blocks(cls: type, base: type | None = None) -> Iterator[str]:
    members = dict(iterate_members(cls, base))
    fields = {name: member for name, member in members.items() if isinstance(member, property)}
    if fields:
        rows = (f"| `{n}` | {' '.join(format_docstring(m).split())} |" for n, m in fields.items())
        yield "\n".join(["| Field | Meaning |", "| --- | --- |", *rows])
    for name in (name for name in members if name not in fields):
        yield f"### `{format_signature(name, members[name])}`"
        yield format_docstring(members[name])


def iterate_blocks() -> Iterator[str]:
    yield INTRODUCTION
    callables = [getattr(flr, name) for name in flr.__all__ if name.islower()]
    for item in (*callables, flr.Accumulator, LinearRegression):
        name, module = item.__name__, item.__module__ if item is LinearRegression else "fastlinreg"
        yield f"## {name}\n\n`{format_signature(f'{module}.{name}', item)}`"
        yield format_docstring(item)
        yield from iterate_class_blocks(item) if isinstance(item, type) else ()
    shared = flr.LineFit.__base__
    for cls in (flr.LineFit, flr.LinearFit):
        yield f"## {cls.__name__}\n\n{format_docstring(cls)}"
        yield from iterate_class_blocks(cls, shared)
    yield "## Members of both results"
    yield from iterate_class_blocks(shared)


def render_page() -> str:
    return "\n\n".join(iterate_blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
