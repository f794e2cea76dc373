-- A window holds its own cell, and its diversity is at most that of equally common classes.
select *
from windows.landscape_metrics
where not (
    pr between 1 and cells
    and coverage between 0 and 1
    and shdi between 0 and ln(pr) + 1e-9
    and sidi between 0 and 1 - 1 / pr + 1e-9
)
