"""Writes a target by experiment.

`envelope` finds the limits that hold for all ops. For each op, `survey` then runs small `cases` on the backend, and
`induction` explains the failures with the fewest `conditions`. Each explanation is put to the test with new cases
that are bred to refute it. `blocks` tries ops together, and `profile` gathers all findings into a target.
"""

from onnx_rewrite.probing.profile import probed_ops, profile

__all__ = ["probed_ops", "profile"]
