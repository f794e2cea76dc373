-- One row per manifest file in the lake. The catalog fills it.
create table internal.manifests (
    content varchar  -- null if the file is not text
)
