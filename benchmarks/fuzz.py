"""A bounded Schemathesis run against the OpenAPI document of a loopback server. Exits 1 if any reply is a 5xx.

Arguments go to `schemathesis run`, as in `--max-examples=500`.
"""

import subprocess
import sys
from pathlib import Path

from serving import serving


def main():
    with serving("--max-tensor-bytes=64MB") as server:
        schemathesis = Path(sys.executable).with_name("schemathesis")
        options = ["--checks=not_a_server_error", "--max-examples=50", "--seed=0", "--continue-on-failure"]
        command = [schemathesis, "run", f"{server.url}/openapi.json", *options, *sys.argv[1:]]
        status = subprocess.call(command, cwd=server.data.parent)  # It leaves files where it runs.
        log = server.log.read_text()
        print("Requests logged:", log.count('"method"'))
        print(*(line for line in log.splitlines() if not line.startswith(("{", "INFO"))), sep="\n")
        return status


if __name__ == "__main__":
    sys.exit(main())
