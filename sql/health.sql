-- One row per job, model, project check and export, with how it is doing now.
-- key: kind, name
with recorded as (
    select try_cast(any_value(content) as json) as attempts
    from internal.attempts
)

select
    kind,  -- job, model, check or export; or config, while `serve` cannot take it up
    name,
    state,  -- ok, failing, or stale if it is out of date
    error,  -- why it is not ok
    (attempts -> id ->> 'checked_at')::timestamp as checked_at  -- UTC: the end of its last attempt
from internal.health
cross join recorded
order by list_position(['config', 'job', 'model', 'check', 'export'], kind), name
