-- One row per job and input, with how it is doing now.
-- key: pipeline, job, input
select
    pipeline,
    job,
    input,
    state,  -- ok, failing, missing or retired
    run_id,  -- its current run, or null
    error,  -- why it is failing
    since::timestamp as since  -- UTC: when it came into this state, or an ok one got its run
from internal.inputs
order by pipeline, job, input
