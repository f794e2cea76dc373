-- One row per region that has a core: cells that lie deeper within it than the edge depth.
-- key: run_id, region
-- optional
with downs as (
    select
        run_id,
        edge_depth,
        unnest(range(1 - edge_depth, edge_depth)) as down
    from regions.scale
),

steps as (
    -- All the places that fewer steps than the edge depth can reach.
    select
        run_id,
        down,
        unnest(range(1 - edge_depth + abs(down), edge_depth - abs(down))) as across
    from downs
),

near_the_edge as (
    select
        run_id,
        region,
        row + down as row,
        col + across as col
    from regions.edge_cells
    inner join steps using (run_id)
)

select
    run_id,
    region::bigint as region,
    count(*)::bigint as core_cells
from regions.labels
left join near_the_edge using (run_id, region, row, col)
where near_the_edge.region is null
group by run_id, region
