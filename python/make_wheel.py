"""Wraps the package's archive as a wheel, with the metadata of pyproject.toml.

usage: make_wheel.py ARCHIVE CHECKOUT OUTPUT_FOLDER
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

# The libraries need glibc 2.28, and the fp16 conversions of the libgcc that came with 2.35.
TAG = "cp311-abi3-manylinux_2_35_x86_64"


def write_metadata(checkout: Path, stage: Path) -> None:
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    folder = stage / f"{project['name']}-{project['version']}.dist-info"
    (folder / "licenses").mkdir(parents=True)
    shutil.copy(checkout / "LICENSE", folder / "licenses")
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {project['version']}",
        f"Summary: {project['description']}",
        f"License-Expression: {project['license']}",
        "License-File: LICENSE",
        f"Requires-Python: {project['requires-python']}",
        "Description-Content-Type: text/markdown",
    ]
    for extra, needs in project["optional-dependencies"].items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {need}; extra == "{extra}"' for need in needs]
    readme = (checkout / project["readme"]).read_bytes()
    (folder / "METADATA").write_bytes("\n".join([*fields, "", ""]).encode() + readme)
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: haloconv\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    (folder / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")


def main(archive: str, checkout: str, output: str) -> None:
    destination = Path(checkout) / output
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as stage, tarfile.open(archive) as package:
        package.extractall(stage, filter="data")
        write_metadata(Path(checkout), Path(stage))
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", "-d", destination, stage], check=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
