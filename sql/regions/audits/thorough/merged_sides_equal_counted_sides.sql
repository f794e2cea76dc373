-- Merging the fences of the labels gives each region's stored sides and perimeter.
with merged as (
    select
        region,
        count(*) as merged_sides,
        sum(length) as merged_perimeter
    from regions.sides
    group by region
)

select
    region,
    sides,
    merged_sides,
    perimeter,
    merged_perimeter
from regions.regions
full join merged using (region)
where sides is distinct from merged_sides or perimeter is distinct from merged_perimeter
