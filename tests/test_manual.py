"""The manual's links, its list of examples, and its API reference."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import suchthat

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")])


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", read(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for target in re.findall(r'(?:\]\(|src=")([^)"\s]+)', text):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_files_that_pages_name_exist():
    text = "".join(map(read, PAGES))
    named = set(re.findall(r"(?<![\w/])(?:benchmarks|examples|tests)/[\w/]+\.py", text))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")} | {ROOT / "README.md"}
    assert [page.name for page in PAGES if page not in linked] == []


def test_every_example_is_on_a_page():
    text = "".join(map(read, PAGES))
    assert [path.name for path in ROOT.glob("examples/*.py") if path.name not in text] == []


def test_the_api_reference_is_current():
    page = runpy.run_path(ROOT / "docs/build_api.py")["page"]()
    assert read(ROOT / "docs/api.md").splitlines() == page.splitlines(), "Run `make api`."


def test_the_api_reference_has_every_public_name():
    """Those that the package exports, and those that the manual and the examples import."""
    public = {("suchthat", name) for name in suchthat.__all__}
    for path in [*PAGES, *ROOT.glob("examples/*.py")]:
        for module, names in re.findall(r"from (suchthat[\w.]*) import ([\w, ]+)", read(path)):
            public |= {(module, name.split()[0]) for name in names.split(",")}
    for module, name in list(public):
        if module == "suchthat" and inspect.ismodule(inner := getattr(suchthat, name)):
            public.remove((module, name))
            public |= {(f"suchthat.{name}", member) for member in inner.__all__}
    sections = re.split(r"(?m)^## `(.*)`", read(ROOT / "docs/api.md"))[1:]
    listed = {
        (module, name)
        for module, section in zip(sections[::2], sections[1::2], strict=True)
        for name in re.findall(r"(?m)^### `(\w+)`", section)
    }
    assert public - listed == set()
