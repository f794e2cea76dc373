-- The lake's record of last attempts as JSON, in one row or none. The catalog fills it.
create table internal.attempts (
    content varchar
)
