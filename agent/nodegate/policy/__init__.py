"""NetworkPolicy: the plain evaluator, and the planner that turns policies into rules."""
