"""`ageval mutate`: how many planted faults a golden set catches, and how to catch the rest."""
