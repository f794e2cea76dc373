-- Each span starts as its own label.
select distinct
    span,
    span as label
from spans
