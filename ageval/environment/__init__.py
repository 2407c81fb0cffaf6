"""The world of a case: the stubs, the fixture and the user that a target meets in an attempt."""
