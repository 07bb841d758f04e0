import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("ranks", "scenarios"),
    [
        (2, "layers bad_calls data_parallel"),
        (3, "layers skips_line_up only_halos_travel a_rank_dies"),
        (4, "layers subgroup"),
    ],
)
def test_under_torchrun(ranks, scenarios):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    run = subprocess.run(
        [*command, Path(__file__).with_name("sharded_ranks.py"), *scenarios.split()],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert run.returncode == 0, run.stderr
