"""What surrounds a target during an attempt: stubs, a fixture, a simulated user and a recording.

The user's docs call this a case's *world*. `world.py` describes it as plain data, which can be sent
to any process. There, `environments.py` loads it once for each target, and builds a fresh
`AttemptEnvironment` for each attempt. That supplies the interceptors which every call to a model,
a tool or a retriever passes through, in this order:

1. `stubs.py` answers or refuses a tool by the user's rules.
2. `indirect_calls.py` refuses a tool where it is not certain whose rules apply.
3. `guard.py` refuses the effects of code that nobody wrote, such as a mix or a mutant.
4. `cassette/` records the call, or answers it from a recording.

All of them keep one promise: a tool that is stubbed or refused never really runs. Where that cannot
be enforced, `validation.py` stops the run before it starts, or the attempt reports that it ran.
"""
