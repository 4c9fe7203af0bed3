"""Scaling out: Temporal says when and where a job runs, and the records say everything else."""

from agent_sdk.records.database import require_extra

require_extra("temporal", "Temporal")
