"""Read what a job sends, from traces, logs and lists."""
