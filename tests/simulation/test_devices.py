"""The same results on one device, on four, and across two processes."""

import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.simulation import worker

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def expected():
    return worker.regrets()


def assert_workers_agree(expected, folder, arguments):
    # A proxy would take the calls off this machine.
    variables = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    paths = [folder / f"{index}.npz" for index in range(len(arguments))]
    command = [sys.executable, "-m", worker.__name__]
    processes = [
        subprocess.Popen([*command, path, *own], cwd=ROOT, env=variables)
        for path, own in zip(paths, arguments, strict=True)
    ]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for path in paths:
        with np.load(path) as found:
            assert found["devices"] == 4
            np.testing.assert_array_equal(found["first"], expected["first"])
            np.testing.assert_array_equal(found["under_a_mesh"], expected["first"])
            assert "point (3,)" in str(found["message"])
            np.testing.assert_array_equal(found["resumed"], expected["resumed"])
            np.testing.assert_allclose(found["gradient"], expected["gradient"], rtol=1e-5)


def test_four_devices(expected, tmp_path):
    assert_workers_agree(expected, tmp_path, [["4"]])


def test_two_processes(expected, tmp_path):
    # JAX's CPU collectives listen on the address of the host's name, and have no option for it.
    own = [entry[4][0] for entry in socket.getaddrinfo(socket.gethostname(), None)]
    if not all(ipaddress.ip_address(address).is_loopback for address in own):
        pytest.skip("The host's name must resolve to loopback.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert_workers_agree(expected, tmp_path, [["2", address, "0"], ["2", address, "1"]])
