-- Every occupied cell is removed or remains, and the summary counts the removals that are stored.
select
    occupied,
    removed,
    remaining,
    (select count(*) from peel.removals) as removals
from peel.summary
where removed + remaining != occupied or removed != removals
