-- Degrees and feet are no metres, and neither are Mercator's units away from the equator.
select
    map_unit,
    'reproject the map to a local system in metres' as remedy
from parameters
where
    map_unit != 'metre'
    or regexp_matches(crs, '(PROJECTION|METHOD)\["(Mercator|Popular Visualisation)')
