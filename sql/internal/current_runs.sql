-- One row per run that was current when the catalog was made. The catalog fills it.
create table internal.current_runs (
    run_id varchar,
    pipeline varchar,
    job varchar,
    input varchar
)
