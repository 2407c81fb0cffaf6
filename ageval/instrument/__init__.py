"""Seeing and steering what a target does, with no edit to it.

Start with `chain` (the interceptors that every call passes through), `context` (the state of the
running attempt), `patches` (all that ageval replaces in other people's code) and `recorder`.
"""
