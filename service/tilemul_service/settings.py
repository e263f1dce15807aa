"""How one server is set up."""

import ipaddress
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    data: Path = field(default_factory=lambda: platformdirs.user_data_path("tilemul"))
    workers: int = max(usable_cores(), 2)
    api_key: str | None = field(default=None, repr=False)
    max_upload_bytes: int = 4 << 30
    max_json_bytes: int = 128 << 20
    max_tensor_bytes: int = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4
    max_queue: int = 256
    timeout: float = 600


class CannotStart(Exception):
    """Something that the operator must put right."""
