"""Makes a port as people start one: from a whole copy of one of MAX's installed architectures."""

import re
import shutil
import sysconfig
from pathlib import Path

LIBRARIES = Path(sysconfig.get_path("purelib"))
STOCK = "max.pipelines.architectures"
ARCHITECTURES = LIBRARIES / STOCK.replace(".", "/")
EXPORT = """
from max.pipelines import SupportedArchitecture

ARCHITECTURES = [own for own in list(vars().values()) if isinstance(own, SupportedArchitecture)]
"""


def copy_architecture(package, folder, edited=None):
    """Write the port to `folder`, whose name Python must be able to import, and return that.

    `edited` maps a file, such as "layers/attention.py", to the text that it has in place of MAX's.
    Every line keeps its number.
    """
    shutil.rmtree(folder, ignore_errors=True)
    stock = ARCHITECTURES / package
    texts = {str(file.relative_to(stock)): file.read_text() for file in stock.rglob("*.py")}
    texts |= edited or {}
    texts["__init__.py"] += EXPORT
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(_with_imports_moved(text, package, folder.name, Path(name)))
    return folder


def _with_imports_moved(text, package, port, file):
    """The copy imports its own files from itself, and other architectures from MAX."""
    dots_to_stock = re.escape("." * (len(file.parts) + 1))
    text = re.sub(rf"(?m)^(\s*from ){dots_to_stock}(?=\w)", rf"\1{STOCK}.", text)
    return re.sub(rf"(?m)^(\s*from ){re.escape(STOCK)}\.{package}\b", rf"\g<1>{port}", text)
