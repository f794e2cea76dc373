-- One row per job, model, project check and export. The catalog fills it.
create table internal.health (
    id varchar,  -- its key in internal.attempts
    kind varchar,
    name varchar,
    state varchar,
    error varchar
)
