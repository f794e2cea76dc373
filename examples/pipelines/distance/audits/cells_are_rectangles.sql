-- The transform takes rows and columns to cross at right angles.
select
    x_per_row,
    y_per_col
from parameters
where
    abs(x_per_col * x_per_row + y_per_col * y_per_row)
    > 1e-6 * abs(x_per_col * y_per_row - x_per_row * y_per_col)
