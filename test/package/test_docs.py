"""The examples of each page run, in order, in one folder. docs/development.md lists their tags."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch

from support import CG_OPT, ROOT, execute

GENERATED = ["ops.md", "passes.md"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(\w*)=?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def assert_holds(text, excerpt):
    """`...` stands for anything, and spacing is free."""
    rest = "".join(text.split())
    for piece in re.split(r"\.\.\.|\n", excerpt):
        _, found, rest = rest.partition("".join(piece.split())) if piece.strip() else ("", 1, rest)
        assert found, f"{piece!r} is not in:\n{text}"


def name_page(page):
    return page.name


@pytest.mark.parametrize("page", [x for x in PAGES if x.name not in GENERATED], ids=name_page)
def test_examples(page, tmp_path, monkeypatch, capsys):
    blocks = [each for each in BLOCK.findall(page.read_text()) if each[1] != "skip"]
    if not blocks:
        pytest.skip("it has no examples")
    if any("torch_mlir" in text for *_, text in blocks):
        pytest.importorskip("torch_mlir")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CG_SOURCE", str(ROOT))
    torch.compiler.reset()
    scope, output = {"__name__": __name__}, ""
    for number, (language, tag, name, text) in enumerate(blocks):
        file = tmp_path / (name if tag == "file" else f"block{number}")
        file.write_text(text)
        if tag in ("output", "from"):
            assert_holds(next(tmp_path.glob(name)).read_text() if name else output, text)
        elif language == "python":
            with torch.enable_grad():
                exec(compile(text, file, "exec"), scope)
            output = capsys.readouterr().out
        elif language == "sh":
            output = execute("bash", "-euo", "pipefail", file)
        elif language == "mlir":
            execute(*CG_OPT, file, "--cg-pipeline")


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", BLOCK.sub("", page.read_text())):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor and page.name not in GENERATED:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


@pytest.mark.skipif(not (ROOT / "build").exists(), reason="needs cg's build tools")
def test_the_references_are_current(tmp_path):
    execute(ROOT / "tools" / "generate-docs", "--into", tmp_path)
    for name in GENERATED:
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text()
