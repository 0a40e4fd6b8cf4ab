"""`lint`: what would stop a model from deploying, with the cause and the fix. It runs no model.

Each family of checks has a file: `structure`, `shapes`, `target`, `numbers`, `quantization`. To add a code, add a
function under `@check` to one of them; `--explain`, SARIF and the list in docs/lint.md follow from it.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnx_rewrite.passes.lint.findings import Finding
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.passes.options import Rules, Targets

__all__ = ["Finding", "lint"]


def lint(
    model: Any,
    target: Targets = None,
    deny: str | Iterable[str] = (),
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    rules: Rules = (),
    *,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
    passes: str | Iterable[str] = (),
    freeze_weights: bool = False,
    exact: bool = False,
    convert_io: bool = False,
    select: str | Iterable[str] = (),
    extend_select: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
) -> list[Finding]:
    """The findings that the command prints, errors first. No settings file is read.

    Args:
        model: as for `lower`. A file that holds no model is a finding.
        target: as for `lower`. Each of a list has findings of its own.
        input_ranges: the least and the greatest value, by input name.
        select: codes, starts of codes or names of checks, in the place of the default ones.
        extend_select: checks to run as well, such as "non-finite-weight".
        ignore: checks to leave out.

    The other arguments are `lower`'s, and shape the plan in the same way.

    Raises:
        ModelError: `model` is no model, nor the path of a file.
    """
    from onnx_rewrite.passes.lint.linting import findings_for
    from onnx_rewrite.passes.models import check_kind
    from onnx_rewrite.passes.settings_format import checked_range

    check_kind(model)
    if isinstance(model, str | os.PathLike) and (os.path.isdir(model) or not os.path.exists(model)):
        raise ModelError(f"there is no file {printable(model)}")
    settings = Settings(
        target=target if isinstance(target, list | tuple) else [] if target is None else [target],
        deny=_words(deny),
        opset=opset,
        input_shapes=input_shapes or {},
        input_ranges={name: checked_range(ends) for name, ends in (input_ranges or {}).items()},
        rules=list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules],
        passes=_words(passes),
        freeze_weights=freeze_weights,
        exact=exact,
        convert_io=convert_io,
        select=_words(select),
        extend_select=_words(extend_select),
        ignore=_words(ignore),
    )
    insisting = {*settings.input_shapes, *settings.input_ranges}
    return findings_for(model, settings, insisting).with_steps().findings


def _words(given: str | Iterable[str]) -> list[str]:
    return [word.strip() for word in given.split(",") if word.strip()] if isinstance(given, str) else list(given)
