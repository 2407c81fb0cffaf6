"""Making attempts: one of them, which of them, and where they execute."""
