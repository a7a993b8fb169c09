"""Makes a seeded miniature of a model."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from maxparity.errors import InputError
from maxparity.miniature import headers, shrinking, vocabulary
from maxparity.miniature.folders import copy_small_files, stored_part, write_json
from maxparity.records.miniature import WHOLE
from maxparity.records.plan import Candidate, Environment
from maxparity.store.checkpoints.models import MODELOPT, read_object, scheme_of
from maxparity.store.digests import digest_file
from maxparity.store.files import lend_package

# They import PyTorch, so each runs in a process of its own.
_SEEDING, _HOLLOW = "maxparity.miniature.seeding", "maxparity.miniature.hollow"


@dataclass(frozen=True)
class MiniatureOptions:
    environment: Environment  # whose transformers builds it
    trust_remote_code: bool
    devices: int  # that must be able to share its heads and experts
    is_plain: bool  # it has no quantisation, and its tensors follow from their names and shapes


def make_miniature(
    source: Path, hub: tuple[str, str] | None, store: Path, options: MiniatureOptions
) -> tuple[Path, str]:
    """Return its folder, and what to call it. `hub` is the model's name and commit there."""
    environment, devices, is_plain = options.environment, options.devices, options.is_plain
    run = partial(_run, environment.python, options.trust_remote_code)
    given = read_object(source / "config.json")
    stated, whole = scheme_of(source), shrinking.count_layers(given)
    scheme = stated if stated and shrinking.format_of(stated) and not is_plain else None
    read = partial(
        headers.stored_as, source, hub, lambda names: shrinking.names_kept(names, whole, whole)
    )

    def write(folder: Path) -> None:
        resolved = json.loads(run("resolve", folder).splitlines()[-1])
        if not shrinking.count_layers(resolved):
            raise InputError(
                "miniature: transformers' config names no number of layers. Set layers=N instead."
            )
        small = shrinking.miniature_of(given, resolved, devices)
        files = vocabulary.with_small_vocabulary(source, small, resolved, devices)
        if tensors := read():
            hidden = shrinking.text_part(resolved).get("hidden_size")
            files[headers.FILE] = {"hidden": hidden, "tensors": tensors}
        write_json(folder, files)
        arguments = json.dumps(scheme), json.dumps(shrinking.depth_of(resolved))
        seeded = run("plain" if is_plain else "seed", folder, *arguments)
        real = shrinking.with_few_layers(given, resolved)
        real = shrinking.with_scheme_of(given, real) if scheme else real
        files[WHOLE] = json.loads(seeded.splitlines()[-1]) | {"real_sizes": real}
        copy_small_files(source, folder)  # transformers has written its own versions of some
        if scheme:
            files["config.json"] = shrinking.with_scheme_of(given, files["config.json"])
        else:
            (folder / MODELOPT).unlink(missing_ok=True)
        write_json(folder, files)

    code = [digest_file(file) for file in sorted(Path(__file__).parent.glob("*.py"))]
    recipe = [devices, environment.versions, code, scheme, is_plain, hub or read()]
    folder = stored_part(source, recipe, store, write)
    return folder, _name(folder, lost_scheme=bool(stated and not scheme))


def write_at_real_sizes(candidate: Candidate, environment: Environment, folder: Path) -> None:
    """Give a miniature's layers the real config's sizes, in a checkpoint that holds only zeros."""
    model = candidate.model
    folder.mkdir()
    copy_small_files(model.path, folder)
    write_json(folder, {"config.json": read_object(model.path / WHOLE)["real_sizes"]})
    flags = model.trust_remote_code, candidate.encoding == "float32"
    _in_python(environment.python, _HOLLOW, str(folder), *map(json.dumps, flags))


def _name(folder: Path, lost_scheme: bool) -> str:
    name = "a seeded miniature of the model"
    if lost_scheme:
        return f"{name}, without its quantisation"
    if not (folder / headers.FILE).exists():
        return name
    held = map(headers.pattern_of, headers.read_header(folder / headers.SINGLE)[0])
    lacked = sorted(read_object(folder / headers.FILE)["tensors"].keys() - set(held))
    shown = ", ".join(pattern.replace("{}", "N") for pattern in lacked[:3])
    more = f" and {len(lacked) - 3} more" if len(lacked) > 3 else ""
    return f"{name}, without the checkpoint's {shown}{more}" if lacked else name


def _run(python: Path, trust: bool, action: str, folder: Path, *more: str) -> str:
    return _in_python(python, _SEEDING, action, str(folder), str(trust), *more)


def _in_python(python: Path, module: str, *arguments: str) -> str:
    command = [str(python), "-P", "-m", module, *arguments]
    with tempfile.TemporaryDirectory() as library:
        paths = lend_package(Path(library), os.environ.get("PYTHONPATH"))
        variables = os.environ | {"PYTHONPATH": paths}
        done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if done.returncode:
        problem = "".join(done.stderr.strip().splitlines()[-1:])[:300]
        remedy = "Set layers=N instead, or 'reference_python' to a newer transformers."
        if "trust_remote_code" in done.stderr:
            remedy = "If you have read that code and trust it, set trust_remote_code=true."
        raise InputError(f"miniature: transformers cannot build one. {problem}\n{remedy}")
    return done.stdout
