-- Seeds take the label at the end of their chain.
select
    seed,
    coalesce(parent, label) as label
from seed_labels
left join hooks using (label)
