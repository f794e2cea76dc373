-- A score is the sum of the numbers not yet marked, times the number just drawn.
select
    board,
    score,
    sum(if(marks.turn <= wins.turn, 0, coalesce(marks.value, 0))) * draws.value as due
from bingo.wins
inner join bingo.draws using (run_id, turn)
inner join bingo.marks using (run_id, board)
group by board, score, draws.value
having score is distinct from due
