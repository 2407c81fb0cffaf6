"""Watching a live target over time.

`history` reads the stored runs. `probes` sends new questions and promotes them to cases, with
`questions` to write them and to tell repeats. `alerts` tells someone when a run goes wrong.
"""
