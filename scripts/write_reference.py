"""Write the manual's pages on the commands and the Python API, from the help texts and the docstrings.

Run `python scripts/write_reference.py` after changing either. A test fails while a page is out of date.
"""

import functools
import inspect
import re
import textwrap
from pathlib import Path

import griffe
import typer.main

import quanvex as qx
from quanvex.cli import app
from quanvex.models.settings import shown_settings

FOLDER = Path(__file__).parent.parent / "docs/reference"
NOTICE = "<!-- scripts/write_reference.py writes this page. Change the source, and run that. -->"
HOOKS = {"describe"}  # Quanvex calls these to write the methods text, and users do not.

# Each page has its title, a sentence on what it is for, and its modules.
API_PAGES = {
    "api.md": ("Python API", "Most work needs only these, after `import quanvex as qx`.", [qx]),
    "api-circuits.md": ("API: circuits", "These are the ready circuits, and what circuits are made of.", [qx.circuits]),
    "api-nn.md": ("API: layers", "These are PyTorch layers. A plan can name any of them.", [qx.nn]),
    "api-recipes.md": (
        "API: recipes",
        "These are the built-in recipes, the names that a recipe is written with, and its test.",
        [qx.recipes, qx.plans, qx.testing],
    ),
    "api-papers.md": ("API: papers", "A paper's experiments and claims are written with these.", [qx.papers]),
}


def pages():
    """Return the text of each page, by its file name."""
    return {"commands.md": commands_page(), **{name: api_page(name) for name in API_PAGES}}


def commands_page():
    commands = typer.main.get_command(app).commands
    summaries = [(f"[`{name}`](#{name})", command.help.partition("\n")[0]) for name, command in commands.items()]
    parts = ["# Commands", NOTICE, "`quanvex NAME --help` prints the same.", table(["Command", "Purpose"], summaries)]
    for name, command in commands.items():
        summary, _, example = inspect.cleandoc(command.help).partition("\n\nExample: ")
        rows = [(f"`{usage_of(parameter)}`", meaning_of(parameter)) for parameter in command.params]
        parts += [f"## {name}", f"{summary} For example, `{example}`.", table(["Argument or option", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def usage_of(parameter):
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or parameter.name.upper()}"


def meaning_of(parameter):
    if parameter.required and parameter.opts[0].startswith("-"):
        return f"{parameter.help} It is required."
    if parameter.default is None or isinstance(parameter.default, bool):
        return parameter.help
    return f"{parameter.help} The default is `{parameter.default}`."


def api_page(page):
    title, purpose, modules = API_PAGES[page]
    others = ", ".join(f"[{API_PAGES[name][0].removeprefix('API: ')}]({name})" for name in API_PAGES if name != page)
    parts = [f"# {title}", NOTICE, f"{purpose} The other pages are: {others}."]
    for module in modules:
        prefix = module.__name__.replace("quanvex", "qx")
        described = {name: value for name, value in public_names(module).items() if module is qx or name not in dir(qx)}
        described = dict(sorted(described.items(), key=lambda item: (inspect.isclass(item[1]), item[0].casefold())))
        links = [
            f"[`{name}`](#{prefix.replace('.', '')}{name.lower()}{suffix_of(name, described)})" for name in described
        ]
        parts += [f"## {prefix}", ", ".join(links)]
        if rest := [name for name in module.__all__ if name not in described]:
            parts.append(f"It also has {', '.join(f'`{name}`' for name in rest)}.")
        for name, value in described.items():
            parts += entry(f"{prefix}.{name}", value, suffix_of(name, described))
    return "\n\n".join(parts) + "\n"


def suffix_of(name, names):
    """Tell the anchor of a class from that of a function with the same letters, such as `Check` and `check`."""
    return "-class" if name != name.lower() and name.lower() in names else ""


def public_names(module):
    values = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if inspect.isclass(value) or inspect.isfunction(value)}


def public_members(kind):
    """Return a class's own methods and properties. One that overrides another is described with that."""
    members = {}
    for owner in kind.__mro__:
        is_hidden_base = owner.__module__.startswith("quanvex") and owner.__name__ not in described_classes()
        if owner is not kind and not is_hidden_base:
            break
        for name, member in vars(owner).items():
            is_inherited = any(hasattr(base, name) for base in owner.__bases__)
            if not name.startswith("_") and name not in HOOKS and not is_inherited and function_of(member):
                members.setdefault(name, member)
    return members


@functools.cache
def described_classes():
    return {name for _, _, modules in API_PAGES.values() for module in modules for name in public_names(module)}


def function_of(member):
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    if isinstance(member, classmethod | staticmethod):
        return member.__func__
    return member if inspect.isfunction(member) else None


def entry(name, value, suffix):
    parts = [f"### {name}{suffix.replace('-', ' ')}"]
    if inspect.isfunction(value):
        return [*parts, code(name + signature_of(value)), *sections_of(value.__doc__)]
    if "Args:" in value.__doc__ and "__init__" in vars(value):
        parts.append(code(name + signature_of(value.__init__)))
    parts += sections_of(value.__doc__)
    if issubclass(value, qx.Recipe) and value is not qx.Recipe:
        defaults, fields = shown_settings(value()), value.model_fields
        rows = [(f"`{key}`", f"`{default}`", fields[key].description or "") for key, default in defaults.items()]
        return [*parts, table(["Setting", "Default", "Meaning"], rows)]
    for member_name, member in public_members(value).items():
        function = function_of(member)
        call = "" if isinstance(member, property | functools.cached_property) else signature_of(function)
        parts += [f"**`{value.__name__}.{member_name}{call}`**", *sections_of(function.__doc__ or "")]
    return parts


def signature_of(function):
    """Write the parameters with their defaults. Their types are left to the table below."""
    parameters = inspect.signature(function).parameters.values()
    plain = [found.replace(annotation=found.empty) for found in parameters if found.name not in ("self", "cls")]
    return re.sub(r"<[\w.]+ object at \w+>", "...", str(inspect.Signature(plain)))


def sections_of(docstring):
    parts = []
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in griffe.Docstring(docstring).parse("google", **options):
        kind = section.kind.value
        if kind == "text":
            parts.append(section.value)
        elif kind in ("parameters", "attributes"):
            rows = [(f"`{item.name}`", item.description) for item in section.value]
            parts.append(table([kind.removesuffix("s").capitalize(), "Meaning"], rows))
        elif kind == "returns":
            parts += [f"Returns: {item.description}" for item in section.value]
        elif kind == "raises":
            parts += [f"Raises `{item.annotation}`: {item.description}" for item in section.value]
        elif kind == "examples":
            parts += [f"```pycon\n{text}\n```" if text.startswith(">>>") else text for _, text in section.value]
        else:
            raise ValueError(f"The reference cannot show a docstring's section of the kind {kind!r}.")
    return [part for part in parts if part]


def code(call):
    return "```signature\n" + textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False) + "\n```"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |" for line in lines
    )


if __name__ == "__main__":
    for file_name, text in pages().items():
        (FOLDER / file_name).write_text(text, encoding="utf-8")
