-- A board has the lines it needs on its winning turn and not before, or else never.
select
    board,
    wins.turn,
    count(*) filter (where lines.turn < wins.turn) as earlier,
    count(*) filter (where lines.turn <= wins.turn) as by_then,
    count(lines.turn) as ever
from bingo.wins
inner join bingo.lines using (run_id, board)
inner join bingo.parameters using (run_id)
group by board, wins.turn, need
having if(wins.turn is null, ever >= need, earlier >= need or by_then < need)
