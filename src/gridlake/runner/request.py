"""What was asked for, checked before anything runs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gridlake.errors import InputError, UsageError
from gridlake.options import Options, Settings, check_job_name, split_keys
from gridlake.runner.steps import Pipeline, pipeline_named


@dataclass(frozen=True)
class Request:
    """A checked order: which pipeline to run, under which job's name, and how."""

    pipeline: Pipeline
    job: str
    options: Options
    settings: Settings
    parameters: dict[str, Any]
    keys: dict[str, Any]  # as they were given, to hand on to a flow

    @classmethod
    def of(
        cls, pipeline: str, job: str | None, keys: Mapping[str, Any], others: Sequence[str] = ()
    ) -> "Request":
        """`others` are the keys that the caller has taken out, to suggest for a misspelling."""
        declared = pipeline_named(pipeline)
        job = pipeline if job is None else job
        check_job_name(job)
        options, settings = split_keys(declared.options, keys, others)
        try:
            parameters = json.loads(json.dumps(options.parameters()))
        except InputError as error:  # in a file that an option names
            raise UsageError(str(error)) from error
        given = {key: value for key, value in keys.items() if value is not None}
        plain = json.loads(json.dumps(given, default=os.fspath))
        return cls(declared, job, options, settings, parameters, plain)


Order = tuple[Request, Sequence[str]]
"""A request and the paths to run it on."""
