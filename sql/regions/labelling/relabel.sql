-- Spans take the label at the end of their chain.
select
    span,
    coalesce(parent, label) as label
from span_labels
left join hooks using (label)
