"""A run's folder may come from anyone, so its plan cannot choose what code runs here."""

from contextlib import suppress
from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan.host.environment import resolve_environment
from maxparity.records.plan import Plan
from maxparity.store.digests import digest_value
from maxparity.store.files import cache_folder

BUILT_IN_ATTENTIONS = ("eager", "sdpa", "flex_attention")  # another may be fetched from the Hub


def remember(plan: Plan) -> None:
    """Note, where only this user writes, that they have run this reference themselves."""
    with suppress(OSError):
        _receipt(plan).parent.mkdir(parents=True, exist_ok=True)
        _receipt(plan).touch()


def vetted(plan: Plan) -> Plan:
    """Return the plan with which to load a finished run's reference again."""
    if _receipt(plan).exists():
        return plan
    reference, here = plan.reference, resolve_environment("reference_python", None, "torch")
    if reference.model.trust_remote_code or reference.attention not in BUILT_IN_ATTENTIONS:
        needs = "code that transformers does not hold"
    elif reference.environment.versions.get("transformers") != here.versions["transformers"]:
        needs = "another version of transformers"
    else:
        reference = reference.model_copy(update={"environment": here})
        return plan.model_copy(update={"reference": reference, "settings": {}, "threads": {}})
    raise InputError(
        f"This run was not made by you on this machine, and its reference needs {needs}. No "
        "interpreter or code that its folder names is run. Repeat it with `maxparity run` first."
    )


def _receipt(plan: Plan) -> Path:
    reference = plan.reference.model_dump(mode="json", exclude={"changed"})
    return cache_folder() / "references" / digest_value([reference, plan.settings, plan.threads])
