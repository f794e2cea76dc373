-- keeps runs apart
select run_id, row, count(*) as cells from found group by all
