"""Where attempts execute: on threads, in worker processes or on a Dask cluster."""
