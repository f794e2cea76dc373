-- What a step costs, by the friction of the cells at its two ends. It has no length if `charge` is
-- 'enter'.
create macro price(length, behind, ahead) as coalesce(length / 2 * (behind + ahead), ahead)
