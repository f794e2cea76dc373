"""Making a job from a pipeline and some keys: checking its options, and planning its steps."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from gridlake.base.errors import InputError, ModelError, UsageError, unknown
from gridlake.engine import calls, checking, option_values
from gridlake.engine.job import LOAD, FurtherInputFile, Job, as_json, options_of_inputs
from gridlake.engine.loaders import loader_of, reads_a_grid
from gridlake.engine.pipelines import options_in_a_call
from gridlake.engine.plan import Plan, Planner
from gridlake.engine.steps import twin_of
from gridlake.lake.store import path_or_url
from gridlake.spec import builtin, lineage
from gridlake.spec.model import Call, Pipeline
from gridlake.spec.options import GridOptions, Options, Settings

OptionsT = TypeVar("OptionsT", bound=Options)


def _with_floats(value: Any) -> Any:
    """Turn decimals into floats. A config keeps all of a number's digits; our options do not."""
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def _check_job_name(job: object) -> None:
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    # Prefect refuses these characters in a deployment's name.
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


def _picked(kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    """Make a set of options from those of the given keys that it declares."""
    names = [option.name for option in kind.declared() if option.name in given]
    return kind(**{name: given[name] for name in names})


def _requested_tables(pipeline: Pipeline, settings: Settings) -> frozenset[str]:
    names = {name.removeprefix(f"{pipeline.name}.") for name in settings.store}
    if wrong := names - pipeline.tables.keys():
        raise UsageError(f"store: {unknown('table', min(wrong), sorted(pipeline.tables))}")
    return frozenset(names)


def _plan(job: Job, wanted: Collection[str] | None = None) -> Plan:
    """Plan the steps for some tables, or else for all that the job stores."""
    pipeline, steps = job.pipeline, list(job.loader.steps)
    stored = job.requested_tables | {
        name for name, table in pipeline.tables.items() if table.stored
    }
    if job.settings.engine != "sql":
        steps += [step for table in sorted(stored) for step in twin_of(pipeline, table)]
    plan = Planner(pipeline, steps, stored).plan(stored if wanted is None else wanted)
    # A step that writes nothing and needs only the input may refuse that, and so comes early.
    early = {name: node for name, node in plan.items() if node.after == (LOAD,) and not node.writes}
    return {LOAD: plan[LOAD], **early, **plan}


def planned(job: Job, wanted: Collection[str] | None = None) -> Job:
    """Plan a job and its calls, for some tables or else for all that it stores."""
    return calls.with_calls(replace(job, plan=_plan(job, wanted)), _job_of_callee)


def _unplanned(pipeline: Pipeline, name: str, keys: Mapping[str, Any]) -> Job:
    """Make a job with its options checked, and as yet with no inputs and no plan."""
    loader = loader_of(pipeline)
    ours = {option.name for option in (*loader.options.declared(), *Settings.declared())}
    given = {
        key: _with_floats(value) if key in ours else value
        for key, value in keys.items()
        if value is not None
    }
    if lacking := [key for key in loader.needs if key not in given]:
        raise UsageError(f"{pipeline.name} needs the option {lacking[0]}")
    options, settings = _picked(loader.options, given), _picked(Settings, given)
    try:
        parameters = loader.parameters(options)
        values, option_parameters = option_values.values_of(pipeline, options, given)
    except (InputError, ModelError) as error:  # in a file that an option names
        raise UsageError(str(error)) from error
    return Job(
        name=name,
        pipeline=pipeline,
        loader=loader,
        paths=(),
        options=options,
        option_values=values,
        settings=settings,
        requested_tables=_requested_tables(pipeline, settings).union(loader.stores(options)),
        plan={},
        checks=(),
        parameters=as_json(parameters | option_parameters),
        default_parameters=as_json(loader.parameters(loader.options())),
        keys=as_json(given),
    )


def _job_of_callee(caller: Job, call: Call, tables: Collection[str]) -> Job:
    """Make the job of a call, which computes only what some tables and their audits need."""
    callee, names = call.callee, options_in_a_call(call.callee)
    keys: dict[str, Any] = {"engine": caller.settings.engine, "audit": caller.settings.audit}
    # Values that the caller has taken as they are, or has put in classes, are in no more doubt.
    are_settled = vars(caller.options).get("all_classes") or vars(caller.options)["classes"]
    if are_settled and "all_classes" not in callee.tables["parameters"].names:
        keys["all_classes"] = True
    keys |= {names[key]: value for key, value in call.constants.items()}
    keys |= {names[key]: caller.parameters[option] for key, option in call.options.items()}
    try:
        job = _unplanned(callee, caller.name, keys)
    except UsageError as error:
        raise UsageError(f"{call.path}: in the call of {call.name}: {error}") from error
    needed, audits = calls.needed_for(callee, tables, caller.settings.audit)
    # A view with a twin is stored on the way, or else the next query would compute it by its SQL.
    upstream = lineage.upstream(callee.by_full_name, map(callee.table, needed))
    with_twins = {table.name for table in upstream if builtin.has_module(callee, table.name)}
    job = replace(
        job,
        pipeline=replace(callee, audits=audits),
        requested_tables=job.requested_tables.union(tables, with_twins),
    )
    return planned(job, needed)


def _given_files(
    job: Job, keys: Mapping[str, Any]
) -> tuple[dict[str, FurtherInputFile], dict[str, Any]]:
    """Return the files of a job's further inputs, and the parameters that stand for them."""
    if not job.pipeline.inputs:
        return {}, {}
    from gridlake.engine import further_inputs  # other pipelines start sooner without it

    given = {key: _with_floats(value) for key, value in keys.items() if value is not None}
    files = further_inputs.given_files(job.pipeline, given)
    parameters = further_inputs.parameters_of(files)
    return files, {name: parameters.get(name) for name in options_of_inputs(job.pipeline)}


def _refuse_flags_of_grids(job: Job) -> None:
    """Refuse the options for reading a grid, in a pipeline that takes only its input's lines."""
    for option in GridOptions.declared():
        if option.name != "encoding" and vars(job.options)[option.name] != option.default:
            raise UsageError(
                f"{job.pipeline.name} reads its input as `lines`, so it has no option {option.name}"
            )


def job_of(
    pipeline: Pipeline,
    name: str | None,
    paths: Sequence[str],
    keys: Mapping[str, Any],
    others: Sequence[str] = (),
    project: Path | None = None,
    plan: Callable[[Job], Job] = planned,
) -> Job:
    """Make a job from its keys. Raises UsageError for any mistake in them.

    A key that is None is unset. `others` are further keys to suggest for a misspelling. `project`
    is the folder of its config, if it has one. A test case has its own way to `plan`.
    """
    name = pipeline.name if name is None else name
    _check_job_name(name)
    known = [*(column.name for column in pipeline.options), *options_of_inputs(pipeline)]
    known += [
        option.name for option in (*loader_of(pipeline).options.declared(), *Settings.declared())
    ]
    if wrong := keys.keys() - set(known):
        raise UsageError(unknown("key", min(wrong), list(dict.fromkeys([*others, *known]))))
    for path in paths:
        path_or_url("an input", path)
    job = _unplanned(pipeline, name, keys)
    if not reads_a_grid(pipeline):
        _refuse_flags_of_grids(job)
    files, of_files = _given_files(job, keys)
    try:
        checks = checking.load(pipeline, job.settings.checks, project)
    except ModelError as error:
        raise UsageError(str(error)) from error
    job = replace(
        job,
        paths=paths,
        checks=checks,
        parameters=job.parameters | of_files,
        folder=project,
        inputs=files,
    )
    return plan(job)
