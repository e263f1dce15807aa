"""Non-zero 16 × 16 tiles after reorder, over the better of the original order and SciPy's reverse Cuthill-McKee.

Then its time on power-law matrices of two sizes.
"""

import numpy as np
import scipy.sparse as sp

from in_process import matrices, operand, tilemul


def tiles(a):
    rows, columns = (axis.astype("int64") // 16 for axis in a.nonzero())
    return len(np.unique(rows * a.shape[1] + columns))


def power_law(shape, count):
    rng = np.random.default_rng(0)
    indices = [rng.permutation(size)[(size * rng.random(count) ** 3).astype(int)] for size in shape]
    return sp.csr_array((np.ones(count, "float32"), tuple(indices)), shape)


def main():
    tilemul("reorder", a=operand(power_law((100, 100), 500)))()  # Loads the compiled passes.
    ratios = {False: [], True: []}
    print(f"{'matrix':34}{'symmetric':>10}{'original':>10}{'RCM':>9}{'reorder':>9}{'ratio':>7}{'seconds':>9}  method")
    for name, a in matrices(__doc__):
        before = bandwidth = tiles(a)
        if is_square := a.shape[0] == a.shape[1]:
            orders = (sp.csgraph.reverse_cuthill_mckee(a, mode) for mode in (False, True))
            bandwidth = min(tiles(a[order][:, order]) for order in orders)
        for symmetric in (False, True)[: 1 + is_square]:
            report = tilemul("reorder", a=operand(a), symmetric=symmetric)()[1]
            after, seconds = report.analysis.tiles_after, report.timing.kernel_ms / 1000
            ratios[symmetric].append(ratio := after / min(before, bandwidth))
            counts = f"{before:10}{bandwidth if is_square else '':>9}{after:9}{ratio:7.2f}"
            print(f"{name:34}{symmetric!s:>10}{counts}{seconds:9.2f}  {report.analysis.method}", flush=True)
    for symmetric, found in ratios.items():
        if found:
            print(f"geometric mean with symmetric={symmetric}: {np.exp(np.log(found).mean()):.2f}")

    for shape, symmetric in (((10_000, 10_000), True), ((20_000, 3_000), False)):
        for scale in (1, 10):
            a = power_law([scale * size for size in shape], scale * 100_000)
            ms = tilemul("reorder", a=operand(a), symmetric=symmetric)()[1].timing.kernel_ms
            print(f"{a.shape}, symmetric={symmetric}: {a.nnz:,} non-zeros, {1000 * ms / a.nnz:.1f} µs each", flush=True)


if __name__ == "__main__":
    main()
