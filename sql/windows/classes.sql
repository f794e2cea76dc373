-- One row per class that has metrics of its own.
-- key: run_id, value
create table windows.classes (
    run_id varchar,
    value varchar
)
