"""All that knows Ray: actors that play while one process learns, and tasks for sweeps."""
