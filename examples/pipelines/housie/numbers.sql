-- One row per number in the file.
-- key: row, col
select
    section,
    row,
    place - 1 as col,  -- its place in the line, from 0
    digits::integer as number
from lines
cross join unnest(regexp_extract_all(text, '\d+')) with ordinality as found (digits, place)
