"""`agent-sdk serve`: the HTTP API and the dashboard, beside the scheduler."""
