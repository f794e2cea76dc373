"""A flow's parameters, which follow from its pipeline's options."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from gridlake.runner.job import Job, Pipeline

Inputs = str | Path | list[str | Path]

# Callers may give these by position, so any other parameter is given by keyword and comes last.
_POSITIONAL = {
    *("inputs", "lake", "job", "settings", "unattended", "input_format", "band"),
    *("occupied", "threshold", "neighbours", "connectivity", "nodata", "win", "masks", "need"),
}


def _parameter(name: str, annotation: Any, default: Any = None) -> Parameter:
    if default is None:
        annotation = annotation | None
    kind = Parameter.POSITIONAL_OR_KEYWORD if name in _POSITIONAL else Parameter.KEYWORD_ONLY
    return Parameter(name, kind, annotation=annotation, default=default)


def signature_of(pipeline: Pipeline) -> Signature:
    options = pipeline.options.declared()
    parameters = [
        _parameter("inputs", Inputs, Parameter.empty),
        _parameter("lake", str | Path),
        _parameter("job", str),
        *(_parameter(each.name, each.kind.accepts, each.default) for each in options),
        _parameter("settings", dict[str, Any]),
        _parameter("unattended", bool, False),
        _parameter("models", str | Path),
        _parameter("export", dict[str, Any]),
        _parameter("raise_on_failure", bool, True),
        _parameter("config", dict[str, Any]),
    ]
    return Signature(sorted(parameters, key=lambda each: each.kind))


def with_signature(signature: Signature, body: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `body` by keywords. Prefect's checks and its UI see each parameter."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        return body(**given.arguments)

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {
        name: each.annotation for name, each in signature.parameters.items()
    }
    return function


def parameters_of(job: Job, lake: Path) -> dict[str, Any]:
    """The arguments with which a pipeline's flow runs a job."""
    own = {each.name for each in job.options.declared()}
    options = {key: value for key, value in job.keys.items() if key in own}
    settings = {key: value for key, value in job.keys.items() if key not in own}
    where = {"inputs": list(job.paths), "lake": str(lake), "job": job.name}
    return {**where, **options, "settings": settings}
