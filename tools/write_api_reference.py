"""Write docs/api.md from the signatures and docstrings of the public names.

python tools/write_api_reference.py
"""

import inspect
import re
from annotationlib import Format
from pathlib import Path

import firstpath

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

Every name is an attribute of `firstpath`. `tools/write_api_reference.py` generates this page.
"""
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*)((?:\n {4}.*|\n(?=\n {4}))*)", re.MULTILINE)
LIST_SECTIONS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises")


def format_signature(name: str, function: object) -> str:
    """Without annotations: the docstring gives shapes and units, which say more."""
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # an exception class
        return name
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<function (\S+) at 0x\w+>", r"\1", text)


def format_entry(heading: str, description: str) -> str:
    name, _, kind = heading.partition(" : ")
    text = " ".join(description.split())
    return f"- `{name}`" + (f" ({kind})" if kind else "") + (f": {text}" if text else "")


def format_docstring(member: object) -> str:
    """From numpydoc to Markdown."""
    summary, *sections = SECTION.split((inspect.getdoc(member) or "").replace("``", "`"))
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in LIST_SECTIONS:
            body = "\n".join(format_entry(*entry) for entry in ENTRY.findall(body))
        parts.append(f"**{title}**\n\n{body.strip()}")
    return "\n\n".join(parts)


def format_members(owner: type) -> list[str]:
    """The documented public methods and properties."""
    parts = []
    for name, member in inspect.getmembers(owner):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        module = getattr(function, "__module__", None) or ""
        if name.startswith("_") or not (callable(function) and module.startswith("firstpath")):
            continue
        if docstring := format_docstring(function):
            heading = (
                format_signature(name, member) if inspect.isroutine(function) and callable(member) else name
            )
            parts.append(f"### `{owner.__name__}.{heading}`\n\n{docstring}")
    return parts


def render_page() -> str:
    names = sorted(firstpath.__all__, key=str.casefold)
    parts = [INTRODUCTION + "\n" + ", ".join(f"[{name}](#{name.lower()})" for name in names)]
    for name in names:
        member = getattr(firstpath, name)
        parts.append(f"## {name}\n\n`{format_signature(name, member)}`\n\n{format_docstring(member)}")
        if inspect.isclass(member):
            parts += format_members(member)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
