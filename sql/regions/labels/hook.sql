-- Each label that touches a lesser one hooks on to the least of them.
select
    high as label,
    min(low) as parent
from links
group by high
