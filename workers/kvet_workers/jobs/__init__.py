"""One job, as the supervisor runs it: plan, checks, diagnosis. Nothing here imports torch."""
