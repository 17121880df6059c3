"""Every trainer's saved state carries a version, so that an older release can refuse it."""


def check_version(version: int, newest: int, subject: str = "it") -> None:
    if version > newest:
        raise ValueError(
            f"{subject} has format version {version}, and this release reads up to {newest}; "
            "upgrade rlharness"
        )
