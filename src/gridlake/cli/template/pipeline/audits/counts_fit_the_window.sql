-- An audit gives the rows that are wrong. If there is one, the run fails.
select
    row,
    col,
    found
from nearby
cross join parameters
where found > (2 * reach + 1) ** 2
