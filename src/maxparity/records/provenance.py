"""What a verdict was reached on, for whoever reads it later."""

from maxparity.records.base import Record


class PortFiles(Record):
    """The port's files as the run copied them."""

    name: str
    digest: str
    files: dict[str, str] = {}  # from the port's parent folder on -> SHA-256
    commit: str | None = None  # of the git repository that holds it
    is_modified: bool = False  # some file is not as that commit has it

    def __str__(self) -> str:
        commit = f" at commit {self.commit[:12]}" if self.commit else ""
        changes = " with uncommitted changes" if self.is_modified else ""
        return f"{self.name}{commit}{changes}, digest {self.digest[:12]}"


class Provenance(Record):
    maxparity: str  # its version
    model: str
    revision: str | None  # the Hub's commit
    port: PortFiles | None
