"""Run a whole tuning job: plan, search, confirm, write."""
