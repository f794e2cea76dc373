-- One row per job and input, as they were when the catalog was made. The catalog fills it.
create table internal.inputs (
    run_id varchar,
    pipeline varchar,
    job varchar,
    input varchar,
    state varchar,
    error varchar,
    since varchar
)
