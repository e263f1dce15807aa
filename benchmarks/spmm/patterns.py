"""The matrices to multiply: from a folder, or generated to resemble what users bring."""

import numpy as np
import scipy.io
import scipy.sparse as sp


def from_folder(folder):
    readers = {".npz": sp.load_npz, ".mtx": scipy.io.mmread}
    return {path.stem: readers[path.suffix](path) for path in sorted(folder.iterdir()) if path.suffix in readers}


def generated(rng):
    def pruned(rows, columns, density):
        return sp.random_array((rows, columns), density=density, rng=rng)

    def power_law(nodes, edges):
        ends = rng.permutation(nodes)[(nodes * rng.random((2, edges)) ** 3).astype(int)]
        graph = sp.coo_array((np.ones(edges), tuple(ends)), (nodes, nodes))
        return graph + graph.T

    def mesh(side, unknowns):
        line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
        return sp.kron(sp.kron(line, sp.kron(line, line)), np.ones((unknowns, unknowns)))

    return {
        "pruned-70": pruned(2048, 512, 0.3),
        "pruned-80": pruned(768, 768, 0.2),
        "pruned-90": pruned(512, 2048, 0.1),
        "pruned-98": pruned(8192, 512, 0.02),
        "graph-small": power_law(3000, 6000),
        "graph-large": power_law(40_000, 200_000),
        "mesh-scalar": mesh(28, 1),
        "mesh-elastic": mesh(12, 3),
        "operator": pruned(120, 120, 0.15),
    }


def blocks(rng):
    return {
        f"{size}x{size}-{density:.0%}": sp.kron(rng.random((2048 // size,) * 2) < density, np.ones((size, size)), "csr")
        for size in (4, 16, 32)
        for density in (0.05, 0.2)
    }


def two_of_four(rng, rows, columns):
    return sp.csr_array((rng.random((rows, columns // 4, 4)).argsort() < 2).reshape(rows, columns))


def with_values(pattern, values):
    """CSR with 32-bit indices. `values` makes as many as it is asked for."""
    csr = sp.csr_array(pattern).sorted_indices()
    return sp.csr_array((values(csr.nnz), csr.indices.astype(np.int32), csr.indptr.astype(np.int32)), csr.shape)
