-- Each hook skips to its parent's parent, which halves every chain.
select
    hook.label,
    coalesce(onward.parent, hook.parent) as parent
from hooks as hook
left join hooks as onward on hook.parent = onward.label
