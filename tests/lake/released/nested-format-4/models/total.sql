-- stored
select job, sum(removed) as removed from peel.summary group by job
