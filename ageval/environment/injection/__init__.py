"""The faults that `ageval mutate` plants in an attempt while it runs. No file is edited."""
