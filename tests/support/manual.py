"""The manual's pages, and the blocks of code in them.

Words after a block's language say how a test treats it. `file=NAME` is saved, and `output` must
have been printed by the block before. `exit=1` is a command's status. `compiles` costs a compile,
and `elsewhere` needs a cluster or an installation, so it is parsed and never run.
"""

import re
from dataclasses import dataclass

from support.checkout import ROOT

FOLDERS = (ROOT, ROOT / "docs", ROOT / "config", ROOT / "envs")
PAGES = [str(page.relative_to(ROOT)) for folder in FOLDERS for page in sorted(folder.glob("*.md"))]
FENCED = re.compile(r"(?ms)^```(\w*) ?([^\n]*)\n(.*?)^```$")


@dataclass(frozen=True)
class Block:
    language: str
    marks: dict[str, str]
    text: str


def blocks_of(page):
    return [
        Block(language, dict(word.partition("=")[::2] for word in words.split()), text)
        for language, words, text in FENCED.findall((ROOT / page).read_text())
    ]
