"""lake.json: the format's version, and the jobs that count, and what else has happened to inputs.

It is always replaced whole, so a change to many inputs is one atomic step.
"""

from dataclasses import dataclass, field
from typing import Literal

from gridlake.lake import sealed
from gridlake.lake.timestamps import Moment

FILE_NAME = "lake.json"


@dataclass
class Entry:
    """An input's record. Only an input that has more to say than its runs do has one."""

    job: str
    input: str
    retired_at: list[Moment] = field(default_factory=list)  # no earlier run is current again
    seen: Literal["ok", "missing"] | None = None  # what an attempt that left no run found
    seen_at: Moment = ""
    latest_run: str | None = None  # so that no older run takes its place if its folder is deleted
    modified_at: int | None = None  # its file's, if that has been touched since its run


@dataclass
class Ledger:
    format_version: int = 0  # of the file that it was read from, if there was one
    inputs: dict[str, Entry] = field(default_factory=dict)  # by `pipeline/digest`
    damaged: dict[str, str] = field(default_factory=dict)  # the cause, by `pipeline/run_id`
    dropping: list[str] = field(default_factory=list)  # pruned, though the folders may be left
    pruned: list[list[Moment]] = field(default_factory=list)  # when a dropped run was current
    prunes: int = 0  # tells a reader that runs may have gone while it read
    id: str = ""  # by which an export knows its lake
    declared: dict[str, str] = field(default_factory=dict)  # the config, by `pipeline/job`

    def entry(self, key: str, job: str, input: str) -> Entry:
        """An input's entry, which is added if it has none."""
        return self.inputs.setdefault(key, Entry(job, input))

    def as_bytes(self) -> bytes:
        inputs = {key: vars(entry) for key, entry in self.inputs.items()}
        body = {**vars(self), "format_version": sealed.FORMAT_VERSION, "inputs": inputs}
        return sealed.dumps(body)

    @classmethod
    def parse(cls, data: bytes) -> "Ledger":
        """Raises ValueError if the file is damaged. That of format 1 is an empty ledger."""
        body = sealed.loads(data)
        if body["format_version"] == 1:
            return cls(format_version=1)
        inputs = {key: Entry(**entry) for key, entry in body.pop("inputs").items()}
        return cls(inputs=inputs, **body)
