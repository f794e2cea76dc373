-- Each board that was read has all its cells, and a row in wins.
select
    boards,
    (select count(*) from bingo.cells) as cells,
    (select count(*) from bingo.wins) as settled
from bingo.parameters
where cells != boards * height * width or settled != boards
