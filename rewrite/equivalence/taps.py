"""The values that flow inside a model."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.equivalence.graphs import with_outputs
from onnx_rewrite.equivalence.runner import Runner
from onnx_rewrite.equivalence.sampling import Sample
from onnx_rewrite.equivalence.tolerance import tensors

_BATCH_BYTES = 512 << 20


class Taps:
    """Runs the samples' model again with inner tensors as its outputs, a bounded number at a time."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self._known: set[str] = set()
        if samples:
            graph = samples[0].runner.model.proto.graph
            self._known = {name for node in graph.node for name in node.output}
            self._known |= {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        # A guess at the largest tensor, until some have been seen.
        self._largest = 32 * sum(_bytes(list(sample.feeds.values())) for sample in samples) + (1 << 20)
        self._guessing = True

    @property
    def capacity(self) -> int:
        """How many tensors to ask for at once."""
        return max(1, _BATCH_BYTES // self._largest)

    def has(self, names: Sequence[str]) -> bool:
        return bool(self.samples) and self._known.issuperset(names)

    def read(self, names: Sequence[str]) -> list[Feeds]:
        """For each sample, the named tensors; nothing where they cannot be had."""
        inner = [name for name in dict.fromkeys(names) if any(name not in s.feeds for s in self.samples)]
        if not inner:
            return [sample.feeds for sample in self.samples]
        source = self.samples[0].runner
        runner = Runner(with_outputs(source.model, inner), source.backend)
        try:
            found = [dict(zip(inner, runner(sample.feeds))) for sample in self.samples]
        except BackendError:
            return []
        largest = max(sum(_bytes(values[name]) for values in found) for name in inner)
        self._largest, self._guessing = max(largest, 1 << 16 if self._guessing else self._largest), False
        return [sample.feeds | values for sample, values in zip(self.samples, found)]


def _bytes(value: object) -> int:
    return sum(tensor.nbytes for tensor in tensors(value))
