"""Why an input has to run, if it has to."""

from dataclasses import replace

from gridlake.engine.job import Job
from gridlake.engine.source import Source
from gridlake.lake.history import InputState
from gridlake.lake.manifest import Manifest, new_run_id, now
from gridlake.lake.timestamps import Moment

CORRECTED = "this release corrects results of its pipeline"


def new_attempt(job: Job, input: str, after: Moment) -> Manifest:
    """The start of a manifest, for an input whose history ends at `after`."""
    return Manifest(
        run_id=new_run_id(job.name, input, after),
        pipeline=job.pipeline.name,
        job=job.name,
        input=input,
        parameters=job.parameters,
        definition=job.pipeline.fingerprint,
        revision=job.pipeline.revision,
        engine=job.settings.engine,
        started_at=now(),
    )


def with_content(attempt: Manifest, source: Source) -> Manifest:
    return replace(
        attempt,
        content_hash=source.content_hash,
        sidecar_hash=source.sidecar_hash,
        modified_at=source.modified_at,
    )


def _from_and_to(before: object, after: object) -> str:
    words = f" from {before!r} to {after!r}"
    return words if len(words) < 100 else ""  # not for the contents of a file


def changed_options(job: Job, earlier: Manifest) -> str | None:
    # A run from before an option existed had that option's default.
    before, after = {**job.default_parameters, **earlier.parameters}, job.parameters
    changed = [
        f"{name} has changed{_from_and_to(value, after[name])}"
        for name, value in before.items()
        if name in after and value != after[name]
    ]
    return ", and ".join(changed) or None


def difference(job: Job, attempt: Manifest, earlier: Manifest) -> str | None:
    """How an attempt differs from an earlier run, in what decides the result."""
    if attempt.content_hash != earlier.content_hash:
        return "its content has changed"
    if attempt.sidecar_hash != earlier.sidecar_hash:
        return "its side files have changed"
    if earlier.revision < attempt.revision:
        return CORRECTED
    if not job.pipeline.is_builtin and attempt.definition != earlier.definition:
        return "its pipeline has changed"
    return changed_options(job, earlier)


def repeated_failure(job: Job, attempt: Manifest, state: InputState | None) -> Manifest | None:
    """The run by which an input is failing, if that had the attempt's content and options."""
    last = state.last_failure if state else None
    return last if last and not difference(job, attempt, last) else None


def reason_to_run(job: Job, attempt: Manifest, current: Manifest | None) -> str | None:
    """None if the current run is all that the job asks for."""
    settings = job.settings
    if current is None:
        return "it has no current run"
    if changed := difference(job, attempt, current):
        return changed
    if any(each.name not in current.summary for each in job.pipeline.tables["summary"].own_columns):
        return "its run has a shorter summary than the pipeline now gives"
    if settings.force:
        return "force is set"
    if settings.audit and not current.audited:
        return "its run has not had the thorough audits"
    if lacking := job.requested_tables - current.tables.keys():
        return f"its run has not stored {', '.join(sorted(lacking))}"
    return None
