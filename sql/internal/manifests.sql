-- One row per manifest in the lake. The catalog fills it.
create table internal.manifests (
    name varchar,  -- the run's folder, below the lake
    content varchar
)
