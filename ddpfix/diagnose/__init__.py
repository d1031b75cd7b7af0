"""From a job's log to the findings that explain its failure.

`log` keeps the few parts of a log that matter, `tokens` and `parsing` read the failures in them, and `failure` says
which came first. `places` finds its frames in the project, and `matching` its findings. `errors` is data: what each
error comes of, and which rules find that.
"""
