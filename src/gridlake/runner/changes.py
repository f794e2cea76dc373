"""Why an input has to run, if it has to."""

from dataclasses import fields, replace

from gridlake.lake.history import InputState
from gridlake.lake.manifest import Manifest, new_run_id, now
from gridlake.lake.moments import Moment
from gridlake.runner.plan import requested_tables
from gridlake.runner.request import Request
from gridlake.runner.source import Source


def new_attempt(request: Request, input: str, after: Moment) -> Manifest:
    """The start of a manifest, for an input whose history ends at `after`."""
    return Manifest(
        run_id=new_run_id(request.job, input, after),
        pipeline=request.pipeline.name,
        job=request.job,
        input=input,
        parameters=request.parameters,
        engine=request.settings.engine,
        started_at=now(),
    )


def with_content(attempt: Manifest, source: Source) -> Manifest:
    return replace(attempt, content_hash=source.content_hash, sidecar_hash=source.sidecar_hash)


def _from_and_to(before: object, after: object) -> str:
    words = f" from {before!r} to {after!r}"
    return words if len(words) < 100 else ""  # not for the contents of a file


def difference(request: Request, attempt: Manifest, earlier: Manifest) -> str | None:
    """How an attempt differs from an earlier run, in what decides the result."""
    if attempt.content_hash != earlier.content_hash:
        return "its content has changed"
    if attempt.sidecar_hash != earlier.sidecar_hash:
        return "its side files have changed"
    # A run from before an option existed had that option's default.
    before, after = {**request.default_parameters, **earlier.parameters}, attempt.parameters
    changed = [
        f"{name} has changed{_from_and_to(value, after.get(name))}"
        for name, value in before.items()
        if value != after.get(name)
    ]
    return ", and ".join(changed) or None


def repeated_failure(
    request: Request, attempt: Manifest, state: InputState | None
) -> Manifest | None:
    """The run by which an input is failing, if that had the attempt's content and options."""
    last = state.last_failure if state else None
    return last if last and not difference(request, attempt, last) else None


def reason_to_run(request: Request, attempt: Manifest, current: Manifest | None) -> str | None:
    """None if the current run is all that the request asks for."""
    settings = request.settings
    if current is None:
        return "it has no current run"
    if changed := difference(request, attempt, current):
        return changed
    if current.summary.keys() != {each.name for each in fields(request.pipeline.summary)}:
        return "its run has another summary than the pipeline now gives"
    if settings.force:
        return "force is set"
    if settings.audit and not current.audited:
        return "its run has not had the thorough audits"
    wanted = requested_tables(request.pipeline, request.options, settings)
    if lacking := wanted - current.tables.keys():
        return f"its run has not stored {', '.join(sorted(lacking))}"
    return None
