-- One row per current run: the latest good run of a job on an input.
-- key: run_id
select
    run_id::varchar as run_id,  -- its start in UTC, then a digest of job and input
    pipeline::varchar as pipeline,
    job::varchar as job,
    input::varchar as input  -- as its config spells it, or else from the lake's parent folder
from internal.current_runs
