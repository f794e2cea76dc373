-- One row per cell of that value.
-- key: row, col
select row, col from cells, parameters where value = wanted
