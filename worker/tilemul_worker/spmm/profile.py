from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    rows: int


def profile_of(csr):
    return Profile(csr.shape[0])
