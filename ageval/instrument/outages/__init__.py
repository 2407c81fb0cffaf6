"""Telling a service's failure, which says nothing about a case, from the target's own error."""

from ageval.instrument.outages.kinds import failure_of, is_outage, kind_of
from ageval.instrument.outages.waits import retry_after

__all__ = ["failure_of", "is_outage", "kind_of", "retry_after"]
