"""Pure functions: returns, losses, schedules."""
