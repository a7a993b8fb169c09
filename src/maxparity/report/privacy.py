"""Takes local paths and credentials out of what is meant to be shared."""

import os
import re
import sys
from pathlib import Path

from maxparity.plan.steps import PACKAGE
from maxparity.records.plan import Plan

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|API_KEY|CREDENTIAL")
_SECRETS = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|(?<=Bearer )[\w.~+/=-]+|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
)


class Scrubber:
    def __init__(self, plan: Plan) -> None:
        places = {
            Path.home(): "~",
            Path.cwd(): ".",
            Path(sys.prefix): "$ENV",
            PACKAGE: "$MAXPARITY",
            plan.reference.environment.python.parents[1]: "$ENV",
            plan.candidate.environment.python.parents[1]: "$ENV",
            plan.control.path: "$CONTROL",
            plan.reference.model.path: "$REFERENCE",
            plan.candidate.model.path: "$MODEL",
            plan.out: "$OUT",
            plan.store: "$STORE",
        }
        if plan.candidate.port:
            places[plan.candidate.port.source] = "$PORT"
        self._names = {str(path): name for path, name in places.items() if len(path.parts) > 1}
        paths = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        # Entries in a shared store may carry the home folder of whoever built them.
        self._paths = re.compile(rf"(?<![\w.])(?:{paths}|/(?:home|Users)/[\w.-]+)(?![\w-])")
        self._values = [v for k, v in os.environ.items() if _SECRET_NAME.search(k) and len(v) >= 12]

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "REDACTED")
        return self._paths.sub(lambda m: self._names.get(m[0], "~"), _SECRETS.sub("REDACTED", text))
