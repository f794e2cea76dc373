-- The links that still join two labels.
with moved as (
    select
        coalesce(of_low.parent, links.low) as one,
        coalesce(of_high.parent, links.high) as other
    from links
    left join hooks as of_low on links.low = of_low.label
    left join hooks as of_high on links.high = of_high.label
)

select distinct
    least(one, other) as low,
    greatest(one, other) as high
from moved
where one != other
