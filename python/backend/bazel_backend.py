"""Lets pip build the wheel from a checkout, through Bazel."""

import os
import subprocess
import tomllib
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    folder = Path(wheel_directory).resolve()
    # pip's isolation of Python must not reach conda or the wheel's own tools.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    try:
        command = ["./bazelw", "run", "//python:wheel", "--", str(folder)]
        subprocess.run(command, check=True, env=environment)
    finally:
        subprocess.run(["./bazelw", "shutdown"], check=False, env=environment)
    return max(folder.glob("haloconv-*.whl"), key=os.path.getmtime).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = "haloconv-" + tomllib.loads(Path("pyproject.toml").read_text())["project"]["version"]
    archive = Path(sdist_directory) / f"{stem}.tar.gz"
    subprocess.run(["git", "archive", f"--prefix={stem}/", "-o", archive, "HEAD"], check=True)
    return archive.name
