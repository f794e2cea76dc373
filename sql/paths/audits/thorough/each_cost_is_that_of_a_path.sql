select *
from costs
anti join sources using (run_id, row, col)
anti join steps using (run_id, row, col)
