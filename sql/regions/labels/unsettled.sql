-- A hook whose parent is hooked in turn, if there is one.
select hook.label
from hooks as hook
semi join hooks as onward on hook.parent = onward.label
limit 1
