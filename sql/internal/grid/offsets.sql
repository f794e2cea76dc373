-- One row per step from a cell to a neighbour: 4 by its sides, or 8 with its corners.
-- The argument is read first, where no name of this query can hide one of the caller's.
create macro offsets(neighbours) as table
    select
        steps.down,
        steps.across
    from (select neighbours as wanted) as given
    cross join (
        values (-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)
    ) as steps (down, across)
    where case given.wanted
        when 8 then true
        when 4 then steps.down = 0 or steps.across = 0
        else error('offsets() takes 4 or 8')
    end
