"""A flow's parameters, which follow from its pipeline's options."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from gridlake.engine.job import Job
from gridlake.options.declaring import Options

Inputs = str | Path | list[str | Path]


def _parameter(name: str, annotation: Any, default: Any = None) -> Parameter:
    if default is None:
        annotation = annotation | None
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def signature_of(options: type[Options], takes_a_folder: bool) -> Signature:
    first = {"pipeline": str | Path} if takes_a_folder else {}
    return Signature(
        [
            *(
                Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
                for name, annotation in (first | {"inputs": Inputs}).items()
            ),
            _parameter("lake", str | Path),
            _parameter("job", str),
            *([_parameter("options", dict[str, Any])] if takes_a_folder else []),
            *(
                _parameter(each.name, each.kind.accepts, each.default)
                for each in options.declared()
            ),
            _parameter("settings", dict[str, Any]),
            _parameter("unattended", bool, False),
            _parameter("models", str | Path),
            _parameter("export", dict[str, Any]),
            _parameter("raise_on_failure", bool, True),
            _parameter("config", dict[str, Any]),
        ]
    )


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
    if not job.pipeline.is_builtin:
        values = {name: settings.pop(name) for name in job.own_values if name in settings}
        options |= {"pipeline": job.pipeline.folder, "options": values}
    where = {"inputs": list(job.paths), "lake": str(lake), "job": job.name}
    return {**where, **options, "settings": settings}
