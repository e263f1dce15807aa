"""The advice in one sentence."""

from collections.abc import Sequence

from tilemul_core.operations.advise import Automatic, Candidate
from tilemul_core.operations.prune import Side

_CLEAR = 1.15  # A smaller ratio between two times may be noise.
_FULL = 0.9
_TINY_MS = 0.01  # Below this, most of the time goes to starting a kernel.


def verdict(candidates: Sequence[Candidate], automatic: Automatic | None, side: Side, density: float) -> str:
    """The candidates are sorted, fastest first."""
    option = "a_format" if side == "left" else "b_format"
    dense = next((candidate for candidate in candidates if candidate.format == "dense"), None)
    sparse = next((candidate for candidate in candidates if candidate is not dense), None)
    best = candidates[0]
    own_ms = automatic.kernel_ms if automatic else float("inf")
    own_wins = (
        automatic is not None and automatic.layout not in ("dense", best.format) and own_ms * _CLEAR < best.kernel_ms
    )

    def gain(ms: float) -> str:
        return f"in {ms:,.2f} ms" if dense is None else f"{_times(dense, ms)} as fast as dense"

    if dense is not None and dense.kernel_ms < _TINY_MS:
        return f"This product is too small for its format to matter: dense takes {1000 * dense.kernel_ms:.1f} µs."
    if dense is not None and dense.kernel_ms < _CLEAR * (own_ms if own_wins else best.kernel_ms):
        if sparse is None:
            return "No sparse format could be tried, so keep the matrix dense."
        return (
            f"Sparsity does not pay: the best sparse format, {sparse.format}, runs {gain(sparse.kernel_ms)}, "
            "so keep the matrix dense, or prune it further or by tile."
        )
    if own_wins:
        advice = (
            f"leave {option} out, since the service's own layout runs {gain(own_ms)}, "
            f"which is {_times(best, own_ms)} as fast as the best pinned format, {best.format}"
        )
    else:
        advice = f"{best.format} runs {gain(best.kernel_ms)}"
        if automatic is not None and automatic.layout == best.format:
            advice += ", and the service picks that layout by itself"
        elif automatic is not None and own_ms > _CLEAR * best.kernel_ms:
            advice += f", so give {option}={best.format}, without which it takes {own_ms / best.kernel_ms:.1f}× as long"
        elif automatic is not None:
            advice += f", and the service's own layout does as well, so {option} can be left out"
    if dense is None:
        return f"Dense does not fit in memory: {advice}."
    if density > _FULL:
        return f"The matrix has too few zeros to skip, but the sparse kernels beat the dense one here: {advice}."
    return f"Sparsity pays: {advice}."


def _times(slower: Candidate, ms: float) -> str:
    ratio = slower.kernel_ms / ms
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}×"
