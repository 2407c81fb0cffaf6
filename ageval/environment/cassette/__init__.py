"""Recording calls to models, tools and retrievers, and replaying them without making them.

A replay runs the target's own code, and answers each outgoing call from a recording. It is only
worth anything if a replayed pass means that a live run would have seen the same replies. So a
recorded reply is used only when ageval can show that it still applies. Anything else is a *miss*:
the call is not made, and the attempt is unscored, even if the target catches the error.

What identifies a request (`matching.py`)
    A digest of all that it asks: for a model, the messages, the tools and every setting; for a
    tool, its name and arguments. Three things are taken out first: secrets, the user's masks, and
    volatile values. A date or a UUID is volatile only if it is known to have been read off the
    clock or drawn during this run. Where taking something out could make the requests of two cases
    look alike, the digest of the case is added.

    A reply belongs to one trial. Another case or version may use it in that trial, but no other
    trial may, since that would count one sample twice. Within an attempt, each reply is given once.

What a tool's result depends on (`dependencies.py`)
    A model's reply depends on its request alone. A tool's result also depends on the tool's code
    and data, which no request shows. So while a call is recorded, `observer.py` sees which of the
    project's functions run, which files are read and which commands are started, and `code.py` adds
    the code that could have shaped the result without running just then. These are stored as labels
    with digests, along with the packages, the state and the version of the target that the tool
    used. A replay takes each digest again, and any difference is a miss.

Why it errs toward a miss
    A needless miss costs one run with --record. A wrong hit reports that an edit changed nothing,
    which is the one thing that ageval must not get wrong. So every guess adds a dependency and
    none removes one, and where the observer may have missed something, every function counts.

Invariants
    - A replay sends no request to a model, and runs no tool that may have effects, unless the user
      asked for that or a fixture holds the effects (`policy.py`).
    - A look-up that calls a model or a graph runs again, and its inner calls are replayed one by
      one. An effect is replayed whole, and its inner calls are put back in the attempt's record.
    - Under --record, a model's recorded replies are reused, and tools really run.
    - An attempt sees the recording as it was when the command began, so it never depends on the
      timing of another attempt.
    - No secret is written, and reading a recording imports and runs nothing (`encoding.py`).

`player.py` holds the `Cassette`, which does this for one attempt. `recording.py` holds the file.
"""
