"""Follows the manual as a reader would: runs its examples, and checks its links.

A page's fenced blocks run in order, in a folder of the page's own. That starts with the files, and
its Python with the names, of examples/tiny_llama.py.

    any              With a first line that is a comment naming a source file, is part of that file
    python           Runs. One that calls dist.init_process_group() runs by itself, under torchrun
    sh               Runs, unless it matches NOT_RUN
    mlir             With a first line `// NAME.mlir`, becomes that file, which must verify
    mlir, output     Otherwise is part of what the last sh block printed; `...` skips any text
    cpp              Must compile, if it starts with an #include
"""

import contextlib
import itertools
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch.distributed as dist
from markdown_it import MarkdownIt
from models import PRETRAINED, tiny, tokenizer
from test_torchrun import torchrun

import fp8c

ROOT, BUILD = Path(__file__).resolve().parents[2], Path(fp8c.__file__).parents[2]
MODEL = ROOT / "examples/tiny_llama.py"
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
NOT_RUN = [
    r"\b(pip|apt-get) ",  # Installs. scripts/install-check covers it.
    r"\bscripts/",  # Builds and tests everything. .ci/run covers it.
    r"\b(cmake|ninja|ctest|pytest) ",  # Likewise, and test/e2e/test_embedding.py.
    r"\b(torchrun|mpirun|srun) ",  # Needs a cluster.
]


class Block(NamedTuple):
    language: str
    text: str
    page: str
    line: int

    def __str__(self):
        return f"{self.page}:{self.line}"

    def split_title(self):
        """The file that a first line such as `// fc.mlir` names, or "", and the rest."""
        title = re.match(r"(?:#|//) ([\w./-]+\.\w+)\n", self.text)
        return (title[1], self.text[title.end() :]) if title else ("", self.text)

    @property
    def is_for_ranks(self):
        return self.language == "python" and "dist.init_process_group()" in self.text


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def blocks(page):
    fences = (token for token in parse(page) if token.type == "fence")
    return [Block(token.info, token.content, page, token.map[0] + 1) for token in fences]


def shell(script, stdin=""):
    path = [BUILD / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    process = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=os.environ | {"PATH": os.pathsep.join(map(str, path))},
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, script + process.stderr
    return process.stdout


def execute(block, names):
    """A traceback gives the page's own line numbers."""
    exec(compile("\n" * block.line + block.text, ROOT / block.page, "exec"), names)


def is_excerpt(excerpt, text):
    """Lines may be wrapped and indented differently."""
    rest = " ".join(text.split())
    for piece in filter(str.strip, excerpt.split("...")):
        _, found, rest = rest.partition(" ".join(piece.split()))
        if not found:
            return False
    return True


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "build").symlink_to(BUILD)
    (folder / "examples").symlink_to(ROOT / "examples")
    with contextlib.chdir(folder):
        runpy.run_path(str(MODEL), run_name="__main__")
    # transformers looks for a folder before it asks the hub, so the README gets a small model.
    words = tokenizer("smollm2")
    for part in words, tiny("llama", vocab_size=len(words), num_hidden_layers=1).bfloat16():
        part.save_pretrained(folder / PRETRAINED["smollm2"])
    return folder


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "page", symlinks=True))
    names, printed = {} if page == "README.md" else runpy.run_path(str(MODEL)), ""
    for block in blocks(page):
        name, body = block.split_title()
        match block.language:
            case _ if "/" in name:
                assert is_excerpt(body, (ROOT / name).read_text()), f"{block} is not in {name}"
            case "python" if not block.is_for_ranks:
                execute(block, names)
            case "sh" if any(re.search(pattern, block.text) for pattern in NOT_RUN):
                shell("bash -n", block.text)
            case "sh":
                printed = shell(block.text)
            case "mlir" if name:
                Path(name).write_text(block.text)
                shell(f"fp8-opt {name}")
            case "mlir" | "output":
                assert is_excerpt(block.text, printed), f"{block} is not part of:\n{printed}"
            case "cpp" if block.text.startswith("#include"):
                headers = ROOT / "runtime/include"
                shell(f"g++ -std=c++20 -fsyntax-only -I'{headers}' -xc++ -", block.text)


def test_examples_for_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert torchrun(Path(__file__).name, processes=2).count("all checked") == 2


def run_as_a_rank():
    """The examples share one launch, and so one process group."""
    dist.init_process_group("gloo")
    examples = [block for page in PAGES for block in blocks(page) if block.is_for_ranks]
    assert examples
    with mock.patch.object(dist, "init_process_group"):
        for block in examples:
            execute(block, runpy.run_path(str(MODEL)))
    dist.barrier()
    dist.destroy_process_group()
    print("all checked")


def anchors(page):
    """As GitHub names headings."""
    tokens, found = parse(page), []
    for before, token in itertools.pairwise(tokens):
        if before.type == "heading_open":
            title = "".join(child.content for child in token.children)
            found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return found


def links(page):
    """Each relative one, as a path and an anchor."""
    for token in parse(page):
        for child in token.children or []:
            address = child.attrGet("href") or child.attrGet("src")
            if address and not re.match(r"\w+:", address):
                name, _, anchor = address.partition("#")
                yield ((ROOT / page).parent / name if name else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    broken = [
        f"{os.path.relpath(path, ROOT)}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {path for path, _ in links("README.md")}


@pytest.mark.parametrize("command", ["fp8-compile", "fp8-run", "fp8-ckpt export"])
def test_every_flag_is_in_a_table_of_its_command(command):
    page = (ROOT / "docs/commands.md").read_text()
    section = page.split(f"\n## {command.split()[0]}\n")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    documented = set(re.findall(r"--[\w-]+", first_cells))
    flags = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", shell(f"{command} --help"), re.MULTILINE))
    assert flags - {"--help"} == documented


def test_the_plot_shows_the_present_figures():
    drawn = shell(f"python '{ROOT}/docs/plot.py'")
    assert drawn == (ROOT / "docs/performance.svg").read_text(), "run docs/plot.py"


if __name__ == "__main__":
    run_as_a_rank()
