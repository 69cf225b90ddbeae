"""The manual's training commands, on tiny inputs. tests/test_docs.py tries the rest."""

import runpy
import sys

import pytest

from epivot import settings
from epivot.cli import main as epivot
from epivot_training.cli import main
from epivot_training.cli.settings_options import overrides
from epivot_training.retrieval import recipe as reranker_recipe
from epivot_training.vot import recipe
from tests.manual import stand_ins
from tests.manual.pages import PAGES, ROOT, blocks, only_parsing, parse, parse_scripts

_TINY_RUN = ["loop.steps=1", "loop.minutes=0", "loop.batch_size=2", "loop.compile=false"]
SMALLER = {
    "collect": ["--views", "16", "--workers", "1"],
    "vot": [f"--set={change}" for change in (*_TINY_RUN, "pool_views=32")],
    "verifier": ["--workers=1", *(f"--set={change}" for change in _TINY_RUN)],
    "reranker": ["--workers=1", *(f"--set={change}" for change in _TINY_RUN)],
}


@pytest.mark.parametrize("page", [page for page in PAGES if any(block.trains for block in blocks(page))])
def test_commands_run_in_the_order_of_their_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("epivot_training.retrieval.pairs._FEWEST_VIEWS", 1)
    for words in (words for block in blocks(page) if block.trains for words in block.commands):
        if words[0] == "epivot":
            stand_ins.provide(words)
            assert epivot(words[1:]) == 0
        elif words[0] == "epivot-train":
            run(words[1:])
        elif words[0] == "torchrun":  # test_guided.py starts two processes
            run(words[words.index("epivot_training") + 1 :])
        elif words[:2] == ["python", "-m"]:  # it needs downloads; test_assets.py packs small ones
            with only_parsing(), monkeypatch.context() as patch:
                patch.setattr(sys, "argv", words[2:])
                runpy.run_module(words[2], run_name="__main__")


def run(arguments):
    command, options = arguments[0], parse(main, arguments)
    if command == "reranker":
        default = reranker_recipe.Recipe()
        if settings.layered(default, options.config, overrides(options)).backbone != default.backbone:
            return  # it downloads and fine-tunes another backbone, on a GPU
    if command == "vot" and recipe.configured(options.config, overrides(options)).network == "paper":
        return  # it needs MultiMAE's weights; test_paper.py trains a small one
    if command == "export":  # it is slow, and test_guided.py runs it
        assert recipe.load(recipe.find_checkpoint(options.checkpoint))
        stand_ins.provide([options.output])
        return
    smaller = SMALLER.get(command, [])
    if getattr(options, "objects", None):
        smaller = ["--objects", "1"]
    elif getattr(options, "simulator", None):
        smaller = [*smaller, "--simulator", "builtin"]
    stand_ins.provide(word for word in arguments if word != str(getattr(options, "output", "")))
    assert main([*arguments, *smaller]) == 0


def test_the_benchmarks_accept_the_arguments_that_the_manual_gives(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.syspath_prepend("benchmarks")
    parse_scripts(training=True)
