"""Internal: row sources, passes over them, memory plans and clusters."""
