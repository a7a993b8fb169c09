"""Makes a seeded miniature of a model."""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from maxparity.errors import InputError
from maxparity.miniature import quantising, seeding, shrinking, vocabulary
from maxparity.miniature.folders import copy_small_files, kept, names_kept, write_json
from maxparity.plan.host.environment import resolve_environment
from maxparity.plan.settings.config import Config, user_path
from maxparity.records.miniature import WHOLE
from maxparity.store.checkpoints import headers
from maxparity.store.checkpoints.models import MODELOPT, read_object, scheme_of
from maxparity.store.checkpoints.tensor_files import read_header
from maxparity.store.digests import digest_file
from maxparity.store.layout import PACKAGE

_MAKERS = ("seeding", "activate_caps", "shrinking", "vocabulary", "conforming", "quantising")


def make_miniature(
    source: Path, hub: tuple[str, str] | None, config: Config, is_plain: bool
) -> tuple[Path, str]:
    """Return its folder, and what to call it. `hub` is the model's name and commit there."""
    environment = resolve_environment("reference_python", config.reference_python, "torch")
    run = partial(_run, environment.python, config.trust_remote_code)
    given, devices = read_object(source / "config.json"), (config.devices or "").count(",") + 1
    stated, whole = scheme_of(source), shrinking.count_layers(given)
    scheme = stated if stated and quantising.can_write(stated) and not is_plain else None
    read = partial(headers.stored_as, source, hub, lambda names: names_kept(names, whole, whole))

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
        # A sweep moves each key until it shows, and its tensors must not follow the keys.
        arguments = json.dumps(scheme), json.dumps(shrinking.depth_of(resolved))
        seeded = run("plain" if is_plain else "seed", folder, *arguments)
        files[WHOLE] = json.loads(seeded.splitlines()[-1])
        copy_small_files(source, folder)  # transformers has written its own versions of some
        if scheme:
            files["config.json"] = shrinking.with_scheme_of(given, files["config.json"])
        else:
            (folder / MODELOPT).unlink(missing_ok=True)
        write_json(folder, files)

    code = [digest_file(Path(__file__).with_name(f"{name}.py")) for name in _MAKERS]
    code.append(digest_file(Path(headers.__file__)))
    recipe = [devices, environment.versions, code, scheme, is_plain, hub or read()]
    folder = kept(source, recipe, user_path(config.store), write)
    return folder, _name(folder, lost_scheme=bool(stated and not scheme))


def _name(folder: Path, lost_scheme: bool) -> str:
    name = "a seeded miniature of the model"
    if lost_scheme or not (folder / headers.FILE).exists():
        return name + ", without its quantisation" * lost_scheme
    held = map(headers.pattern_of, read_header(folder / headers.SINGLE)[0])
    lacked = sorted(read_object(folder / headers.FILE)["tensors"].keys() - set(held))
    shown = ", ".join(pattern.replace("{}", "N") for pattern in lacked[:3])
    more = f" and {len(lacked) - 3} more" if len(lacked) > 3 else ""
    return name + f", without the checkpoint's {shown}{more}" * bool(lacked)


def _run(python: Path, trust: bool, action: str, folder: Path, *more: str) -> str:
    command = [str(python), "-P", "-m", seeding.__name__, action, str(folder), str(trust), *more]
    with tempfile.TemporaryDirectory() as library:  # lends this package to another interpreter
        Path(library, PACKAGE.name).symlink_to(PACKAGE)
        paths = os.pathsep.join(filter(None, [library, os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"PYTHONPATH": paths}
        done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if done.returncode:
        problem = "".join(done.stderr.strip().splitlines()[-1:])[:300]
        remedy = "Set layers=N instead, or 'reference_python' to a newer transformers."
        if "trust_remote_code" in done.stderr:
            remedy = "If you have read that code and trust it, set trust_remote_code=true."
        raise InputError(f"miniature: transformers cannot build one. {problem}\n{remedy}")
    return done.stdout
