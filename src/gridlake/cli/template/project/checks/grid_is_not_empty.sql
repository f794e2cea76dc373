-- A check gives the failing rows of one run. If there are any, the run is not published.
-- To get only a note, start the file with this line: -- severity: warn
select occupied
from peel.summary
where occupied = 0
