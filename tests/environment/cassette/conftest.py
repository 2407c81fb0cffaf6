from tests.instrument.fixtures import provider  # noqa: F401
