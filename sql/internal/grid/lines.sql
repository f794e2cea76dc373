-- One row per line of the input that is not blank.
-- key: row
create table lines (
    section integer,  -- from 1; blank lines part the sections
    row integer,  -- the line's place in the file, from 0
    text varchar  -- as it stands, without the line's end
)
