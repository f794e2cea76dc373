-- The new front is wet too.
select * from wet
union all
select * from front
