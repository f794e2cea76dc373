-- One row per run in the lake, failed and superseded ones included.
-- key: run_id
with manifests as (
    select try_cast(content as json) as body
    from internal.manifests
)

select
    (body ->> 'run_id')::varchar as run_id,
    (body ->> 'pipeline')::varchar as pipeline,
    (body ->> 'job')::varchar as job,
    (body ->> 'input')::varchar as input,
    (body ->> 'content_hash')::varchar as content_hash,  -- the file's SHA-256, or an object's ETag
    (body -> 'parameters')::json as parameters,  -- the options that decide the result
    (body ->> 'engine')::varchar as engine,
    (body ->> 'version')::varchar as version,  -- of gridlake
    (body ->> 'started_at')::timestamp as started_at,  -- UTC
    (body ->> 'finished_at')::timestamp as finished_at,  -- UTC
    (body ->> 'status')::varchar as status,  -- ok or failed
    (body ->> 'error')::varchar as error,
    ((body ->> 'run_id') in (select run_id from main.current_runs))::boolean as is_current,
    (body -> 'form')::json as form,  -- how the file was read
    (body -> 'steps')::json as steps  -- seconds by step
from manifests
where body is not null
order by run_id
