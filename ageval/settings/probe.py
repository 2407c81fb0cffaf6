"""The `[probe]` table."""

from ageval.settings.base import Table


class ProbeSettings(Table):
    pass
