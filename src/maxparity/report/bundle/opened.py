"""An audit bundle, opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from maxparity.errors import InputError
from maxparity.records.plan import Plan
from maxparity.records.verdict import Figure, Provenance, Verdict
from maxparity.store import migrations
from maxparity.store.bundle import BundleError
from maxparity.store.dumps.slices import Slice
from maxparity.store.dumps.tensors import Array
from maxparity.store.layout import VERDICT
from maxparity.store.tables import R

PROVENANCE = "provenance.json"  # a crash has no verdict to hold it


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes]
    omitted: list[str]  # for their size

    @cached_property
    def verdict(self) -> Verdict | None:
        """None for the bundle of a crash."""
        return self._record(VERDICT, Verdict)

    @cached_property
    def plan(self) -> Plan | None:
        """None for the bundle of `maxparity compare`."""
        return self._record("plan.json", Plan)

    @cached_property
    def provenance(self) -> Provenance | None:
        """None for the bundle of `maxparity compare`."""
        return self._record(PROVENANCE, Provenance)

    def metrics(self, name: str = "local") -> pa.Table:
        """Return a table of the compiled model if the run has one, as `Run.metrics` does."""
        stage = "compare_compiled" if "compare_compiled/manifest.json" in self.files else "compare"
        if (path := f"{stage}/{name}.parquet") not in self.files:
            held = [n for n in self.files if n.startswith(f"{stage}/") and n.endswith(".parquet")]
            names = ", ".join(n.partition("/")[2].removesuffix(".parquet") for n in held)
            raise InputError(f"The bundle has no table '{name}'. It has: {names or 'none'}.")
        return pq.ParquetFile(pa.BufferReader(self.files[path])).read()

    def vectors(self, figure: Figure) -> tuple[Array, Array]:
        """Return the candidate's and the reference's vector from which a figure follows."""
        names = [f"slices/{figure.slice}.{suffix}" for suffix in ("f32", "f64")]
        if names[0] in self.omitted:
            raise InputError(f"The slice of '{figure.name}' was too large for the bundle.")
        candidate, reference = (self.files.get(name, b"") for name in names)
        piece = Slice(candidate=candidate, reference=reference)
        is_whole = piece.name == figure.slice and 0 < 2 * len(candidate) == len(reference)
        if not is_whole or len(candidate) % 4:
            raise BundleError(f"The slice of '{figure.name}' is missing or altered.")
        return piece.rows[0][0], piece.rows[1][0]

    def _record(self, name: str, kind: type[R]) -> R | None:
        try:
            return migrations.load_json(kind, self.files[name]) if name in self.files else None
        except ValueError:
            raise BundleError(f"{name} is not a {kind.__name__.lower()}.") from None
