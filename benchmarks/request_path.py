"""Whole requests over loopback, timed at the client, and where the server's log says that their time went."""

import io
import json
import statistics
import time

import numpy as np
import scipy.sparse as sp

from serving import NPY, as_file, serving


def median_ms(run, repeats=41):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def logged(server, count=40):
    lines = [json.loads(line) for line in server.log.read_text().splitlines()[-count:]]
    return {name: statistics.median(x.get(name, 0) for x in lines) for name in lines[0] if name.endswith("ms")}


def main():
    rng = np.random.default_rng(0)
    a = sp.random_array((4096, 4096), density=0.05, dtype="float32", rng=rng, format="csr")
    b = rng.standard_normal((4096, 128), "float32")
    with serving() as server:
        query = {"a": server.post("tensors", content=as_file(a)).json()["id"]}

        def product():
            return np.load(io.BytesIO(server.post("matmul", params=query, content=as_file(b), headers=NPY).content))

        np.testing.assert_allclose(product(), a @ b, atol=1e-3)
        runs = {
            "mid-sized product": product,
            "tiny product": lambda: server.post(
                "matmul", json={"a": [[1, 0], [0, 2]], "b": [0.5, 4], "a_format": "csr"}
            ),
            "/healthz": lambda: server.http.get("/healthz"),
        }
        print(f"{'SciPy':18} {min(median_ms(lambda: a @ b, 11) for _ in range(3)):6.2f} ms")
        for name, run in runs.items():
            rounds = [(median_ms(run), logged(server)) for _ in range(5)]
            client_ms, phases = min(rounds, key=lambda round: round[0])
            print(f"{name:18} {client_ms:6.2f} ms; in the server:", *(f"{k} {v:.3f}" for k, v in phases.items()))


if __name__ == "__main__":
    main()
