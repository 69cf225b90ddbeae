"""The manual's code blocks and commands, and how those of `epivot` and `epivot-train` are tried."""

import argparse
import os
import re
import runpy
import shlex
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PLACEHOLDERS = {"N": "1", "R": "1", "S": "1", "SENSORS": "depth"}


class Block(NamedTuple):
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language in ("sh", "bash") else []
        return [words for line in lines for part in re.split("&&|&$", line) if (words := split(part))]

    @property
    def trains(self):
        return any(re.match("epivot.train", word) for words in self.commands for word in words)


def split(command):
    """Without its comment, its redirections and the variables that it sets."""
    command = re.sub(r"\$\(ros2 pkg prefix --share epivot\)", str(ROOT), command)
    words = shlex.split(re.sub(r"^\s*([A-Z_]+=\S+ +)+| \d?> *\S+", "", command), comments=True)
    return [PLACEHOLDERS.get(word, word.replace("$EPIVOT_DATA", "public")) for word in words]


def blocks(page):
    return [Block(language, textwrap.dedent(text)) for language, text in FENCE.findall(PAGES[page])]


def prose(page):
    return FENCE.sub("", PAGES[page])


def quoted(page, program):
    """The commands within sentences and tables."""
    return [split(text) for text in re.findall("`([^`]+)`", prose(page)) if text.startswith(f"{program} ")]


class Parsed(BaseException):
    """Ends a program as soon as its own parser has accepted the arguments."""


@contextmanager
def only_parsing():
    parse, found = argparse.ArgumentParser.parse_args, argparse.Namespace()

    def stop(parser, arguments=None):
        vars(found).update(vars(parse(parser, arguments)))
        raise Parsed

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        try:
            yield found
        except Parsed:
            return
    raise AssertionError("it never read its arguments")


def parse(main, arguments):
    with only_parsing() as options:
        main(arguments)
    return options


def scripts():
    """Each `python FILE.py ...`, and whether that file needs the training environment."""
    for page in PAGES:
        for words in quoted(page, "python") + [words for block in blocks(page) for words in block.commands]:
            if words[0].endswith("python") and words[1].endswith(".py"):
                source = (ROOT / words[1]).read_text(encoding="utf-8")
                yield words[1:], bool(re.search(r"^(import|from) (torch|timm|epivot_training)", source, re.M))


def parse_scripts(training):
    for words, needs_training in scripts():
        print(*words, flush=True)
        if "argparse" not in Path(words[0]).read_text(encoding="utf-8"):
            assert len(words) == 1, "it takes no arguments"
        elif needs_training == training:
            with only_parsing(), mock.patch.object(sys, "argv", words):
                runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":  # a process of its own, since some benchmarks set threads or cores as they start
    os.chdir(ROOT)
    sys.path.insert(0, "benchmarks")
    parse_scripts(training=False)
