"""Writes `api.md` from the docstrings of the public names. `make api` runs it."""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")

# Each public import path, with its page of the manual and any names beyond its `__all__`.
MODULES = {
    "suchthat": ["queries.md"],
    "suchthat.rules": ["rules.md"],
    "suchthat.nn": ["choosing.md"],
    "suchthat.losses": ["counts.md#losses"],
    "suchthat.distributions": ["choosing.md"],
    "suchthat.solvers": ["solvers.md"],
    "suchthat.files.counting": ["files.md#counting"],
    "suchthat.plot": ["regions.md"],
    "suchthat.teach": ["teach.md"],
    "suchthat.monotone": ["monotone.md"],
    "suchthat.bayes": ["bayes.md"],
    "suchthat.world": ["world.md", "FairClassifier"],
}

# These classes also serve the engines. Only the members named here are for users.
SHOWN = {
    "Automaton": "bio",
    "Column": "",
    "Conditional": "marginals mean sample log_prob frame",
    "Query": "holds",
    "RegressionCircuit": "",
    "Snapshots": "collect state_dict load_state_dict",
    "Spline": "log_prob",
    "TNorm": "conjunction disjunction",
}

# Calls return these, or users implement them, so their constructors are not shown.
RETURNED = """Column Conditional Conditioned Constraint Explanation Predictive Query
RegressionCircuit Sampled Solver Teacher Verdict World""".split()

HEAD = """# API reference

`make api` builds this page from the docstrings. `help(name)` adds types and an example. A
distribution also has PyTorch's usual queries, where its topic page says so.
"""


def signature(function):
    """The parameters as a caller sees them, without `self` and without types."""
    parameters = inspect.signature(function).parameters.values()
    shown = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(shown))


def markdown(docstring):
    """Google's style as Markdown, with a paragraph on each line and without the examples."""
    text = re.sub(r"(?m)^Examples?:\n(( .*)?(\n|\Z))*", "", inspect.cleandoc(docstring or ""))
    blocks = []
    for block in filter(None, text.strip().split("\n\n")):
        title, _, body = block.partition("\n")
        entries = re.findall(r"(?m)^    (\w[\w, ]*): (.*(?:\n {5,}.*)*)", body)
        if title.endswith(":") and title != "Returns:" and entries:
            lines = [f"- `{name}`: {' '.join(words.split())}" for name, words in entries]
            if title != "Args:" or blocks[-1].startswith("- "):  # or two lists would read as one
                blocks.append(title)
            blocks.append("\n".join(lines))
        else:
            blocks.append("\n".join(" ".join(item.split()) for item in re.split("\n(?=- )", block)))
    return blocks


def members(cls, bases):
    """A line for calling a module, and for each documented member that no public base has."""
    found = {}
    for owner in cls.__mro__:
        if owner in bases:
            break
        if owner.__module__.startswith("suchthat"):
            found |= {name: value for name, value in vars(owner).items() if name not in found}
    for name in SHOWN[cls.__name__].split() if cls.__name__ in SHOWN else found:
        member = found[name]
        if isinstance(member, property | cached_property):
            label = f".{name}"
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            label = f".{name}{signature(getattr(cls, name))}"
        else:
            continue
        if not name.startswith("_") and name != "train" and (member.__doc__ or name == "forward"):
            text = "\n\n".join(markdown(member.__doc__)).replace("\n\n-", "\n-")
            line = f"- **`{label}`** {text}".rstrip()
            yield re.sub(r"\n(?=.)", "\n  ", line)


def entry(name, value, public):
    blocks = [f"### `{name}`"]
    if not inspect.isclass(value):
        return [*blocks, f"`{name}{signature(value)}`", *markdown(value.__doc__)]
    bases = [base for base in value.__mro__[1:] if base in public]
    if hasattr(value, "_fields"):
        blocks.append(f"A named tuple of `{', '.join(value._fields)}`.")
    elif not issubclass(value, Exception) and name not in RETURNED:
        blocks.append(f"`{name}{signature(value)}`")
    blocks += markdown(value.__doc__)
    if bases:
        blocks.append(f"It extends `{bases[0].__name__}`.")
    if lines := list(members(value, bases)):
        blocks += ["Members:", "\n".join(lines)]
    return blocks


def page():
    modules = {path: importlib.import_module(path) for path in MODULES}
    names = {
        path: {
            name: value
            for name in sorted([*module.__all__, *MODULES[path][1:]], key=str.casefold)
            if callable(value := getattr(module, name))
        }
        for path, module in modules.items()
    }
    public = [value for values in names.values() for value in values.values()]
    contents = ["| Module | Names |", "|---|---|"]
    blocks = []
    for path, values in names.items():
        listed = ", ".join(f"`{name}`" for name in values)
        contents.append(f"| [`{path}`](#{path.replace('.', '')}) | {listed} |")
        blocks += [f"## `{path}`", f"See [the manual]({MODULES[path][0]})."]
        for name, value in values.items():
            blocks += entry(name, value, public)
    return "\n\n".join([HEAD.strip(), "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
