"""Prune a layer of DistilGPT-2 three ways, and tabulate the energy kept against the measured speed-up.

Needs `pip install huggingface_hub` and a running `tilemul serve`. The first run downloads 350 MB.
"""

import argparse
import os
from pathlib import Path

import httpx
from huggingface_hub import hf_hub_download

PRUNINGS = [
    {"pattern": "element", "sparsity": 0},  # The layer as it is.
    {"pattern": "2:4"},
    *({"pattern": "element", "sparsity": sparsity} for sparsity in (0.5, 0.75, 0.9)),
    *({"pattern": "tile", "tile": "16x16", "sparsity": sparsity} for sparsity in (0.5, 0.75, 0.9)),
]


def post(client, operation, content=None, **options):
    reply = client.post(f"/v1/{operation}", content=content, params=options)
    if reply.is_error:
        raise SystemExit(reply.json()["detail"])
    return reply.json()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--layer", default="transformer.h.3.mlp.c_fc.weight")
    parser.add_argument("--tokens", type=int, default=128)
    options, key = parser.parse_args(), os.environ.get("TILEMUL_API_KEY")
    checkpoint = Path(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(base_url=options.url, headers=headers, timeout=600) as client, checkpoint.open("rb") as file:
        layer = post(client, "tensors", file, a_member=options.layer)
        print(f"{options.layer}: {layer['shape']} {layer['dtype']}, {options.tokens} tokens\n")
        print(f"{'pattern':9}{'zeros':>6}{'energy kept':>13}  {'best format':13}{'speed-up':>8}{'unpinned':>10}")
        for pruning in PRUNINGS:
            # GPT-2 stores its weights for x @ W.
            pruned = post(client, "prune", a=layer["id"], side="right", output="stored", **pruning)
            weights, report = pruned["result"]["id"], pruned["report"]
            advice = post(client, "advise", a=weights, side="right", columns=options.tokens)["report"]["advice"]
            client.delete(f"/v1/tensors/{weights}")
            best = "2:4" if "structured" in advice["best"] else advice["best"]
            print(
                f"{pruning['pattern']:9}{report['result']['sparsity']:6.0%}{report['analysis']['energy_kept']:13.1%}  "
                f"{best:13}{advice['candidates'][0]['speedup']:7.1f}×{advice['automatic']['speedup']:9.1f}×"
            )
        print(f"\nOn the last: {advice['verdict']}")


if __name__ == "__main__":
    main()
