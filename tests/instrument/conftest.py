from tests.instrument.fixtures import provider, studio  # noqa: F401
