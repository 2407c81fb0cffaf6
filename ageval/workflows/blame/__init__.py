"""`ageval blame`: finding the edit that broke a case, by running mixes of the two versions.

**Mixes.** The difference between the old version and the new is cut into *edits*: a line, a
sentence within a line, or a whole file (`edits.py`). A *mix* is the old version with some of the
edits applied, so the empty mix is the old version and the full mix is the new one. An attempt on
a mix has one of three outcomes. It *passes*, it *breaks* in the way that the new version does, or
it is *unresolved*: the mix does not load, hangs, was refused a tool, or fails in some other way.
An unresolved attempt never counts as a break, or half of a renaming would be blamed for anything.

**The search** (`search.py`, which is pure) takes one case at a time.

1. It checks that the empty mix passes and that the full mix breaks. If not, no edit explains the
   case, and the notes say what else may differ.
2. It tries a shortlist of likely edits. A wrong shortlist only costs attempts.
3. It bisects, first over hunks and then over single edits, for a set from which no edit can be
   dropped. The set's edits are *guilty*, or merely *needed* for the guilty ones to run.
4. If the new version still breaks without the guilty edits, it searches the rest for more.

To save model calls, the first search reuses a model's reply whenever the request is the same. If
its answer cannot be proven, it searches again on fresh replies.

**Proof.** A culprit is *proven* only when it holds in both directions, on fresh replies: the old
version with the culprit breaks, and the new version without its guilty edits passes. For a noisy
target, attempts are added until the gate's own statistics rule out luck. The other broken cases
are then tried against the same two mixes, so that one search explains all that share a cause.
Whatever falls short of this, including a search that ran out of budget, is reported as unproven.

**What may really run** (`subsets.py`). Each mix runs in its own copy of the repository and its own
process, and the working tree's files are never edited. But a mix is a program that nobody wrote,
and its tools are real. So, unless the user passes `--live-tools`, a guard lets a tool with effects
run only where a stub or a fixture allows it, or as the repeat of a call that one of the two
versions made in that case, and then only if its code is as somebody wrote it. Any other such call
is refused, which leaves the attempt unresolved and may make the culprit coarser.

`blame.py` ties these together. `history.py` asks git for the edits and the commits that made them,
and `secrets.py` masks the excerpts that a report quotes.
"""
