-- The distance between two places of a map. On the plane, where `semi_major` is null, they are x
-- and y. On the ellipsoid they are longitude and reduced latitude in radians, and it is in metres.
--
-- The ellipsoid is a sphere that is flattened along its axis. So a path is shorter than its arc on
-- that sphere, by as much as it runs along the axis. This is Lambert's formula, in a form that is
-- exact for short paths. For long ones it is right to 1 part in 10,000, but near the antipode.
create or replace macro regions.haversine(x1, y1, x2, y2) as
least(greatest(sin((y1 - y2) / 2) ** 2 + cos(y1) * cos(y2) * sin((x1 - x2) / 2) ** 2, 1e-30), 1);

-- The mean square of how fast an arc runs along the axis.
create or replace macro regions.northward(rising, high, arc) as
(rising + least(high, 1 - rising) + (rising - least(high, 1 - rising)) * sin(arc) / arc) / 2;

create or replace macro regions.flattened_arc(haversine, y1, y2, eccentricity_squared) as
2 * asin(sqrt(haversine)) * sqrt(1 - eccentricity_squared * regions.northward(
    (sin(y1) - sin(y2)) ** 2 / (4 * haversine),
    ((sin(y1) + sin(y2)) ** 2 + 1e-14) / (4 * (1 - haversine) + 1e-14),
    2 * asin(sqrt(haversine))
));

create or replace macro regions.distance(x1, y1, x2, y2, semi_major, eccentricity_squared) as
case
    when semi_major is null then sqrt((x1 - x2) ** 2 + (y1 - y2) ** 2)
    else semi_major * regions.flattened_arc(
        regions.haversine(x1, y1, x2, y2), y1, y2, eccentricity_squared
    )
end
