"""A job across two network namespaces, which are joined to each other and to nothing else."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tests.parallel import jobs
from tests.parallel.running import assert_fault_ends_the_job, mpiexec, results_of

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"),
    reason="network namespaces need root and iproute2",
)

NEAR, FAR = "10.77.0.1", "10.77.0.2"
SPACES = {NEAR: f"fei-near-{os.getpid()}", FAR: f"fei-far-{os.getpid()}"}
STAND_IN_FOR_SSH = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
if [ "$1" = {FAR} ]; then space={SPACES[FAR]}; else space={SPACES[NEAR]}; fi
shift
exec ip netns exec "$space" sh -c "$*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


def wait_until_up(space):
    """The kernel takes up to a second to call a link running, and MPI passes over any other."""
    deadline = time.monotonic() + 10
    while "state UP" not in ip(f"-n {space} link show wire"):
        assert time.monotonic() < deadline, f"the link in {space} did not come up"
        time.sleep(0.02)


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    """The options that spread a job of two ranks over them."""
    ssh = tmp_path_factory.mktemp("hosts") / "ssh"
    ssh.write_text(STAND_IN_FOR_SSH)
    ssh.chmod(0o700)
    with ExitStack() as cleanup:
        for space in SPACES.values():
            try:
                ip(f"netns add {space}")
            except subprocess.CalledProcessError as error:
                pytest.skip(f"this machine allows no network namespace: {error.stderr}")
            cleanup.callback(ip, f"netns delete {space}")
        ip(f"-n {SPACES[NEAR]} link add wire type veth peer name wire netns {SPACES[FAR]}")
        for address, space in SPACES.items():
            ip(f"-n {space} address add {address}/24 dev wire")
            ip(f"-n {space} link set wire up")
            ip(f"-n {space} link set lo up")
        for space in SPACES.values():
            wait_until_up(space)
        hosts = ["-localhost", NEAR, "-hosts", f"{NEAR},{FAR}"]
        yield {
            "before": ["ip", "netns", "exec", SPACES[NEAR]],
            "flags": ["-launcher", "ssh", "-launcher-exec", ssh, *hosts],
            "UCX_TLS": "tcp,self",  # or the ranks would find that they can share memory
        }


def bytes_each_way():
    (link,) = json.loads(ip(f"-n {SPACES[NEAR]} -json -stats link show wire"))
    return [link["stats64"][way]["bytes"] for way in ("rx", "tx")]


def test_two_hosts_train_like_one(two_hosts, tmp_path):
    for own in results_of(2, tmp_path, **two_hosts):
        jobs.assert_alike(own["plain"], jobs.train(jobs.session()))


def test_every_updates_gradient_crosses_the_link(two_hosts, tmp_path):
    program = """
from session import Config, Session, layers, optim
net = layers.softmax_output(layers.dense(layers.variable("x"), 1000), layers.variable("y"))
session = Session(net, Config({"x": (2, 250)}, labels=["y"], backend="reference"))
for _ in range(10):
    session.fit_and_eval(optim.SGD(0.1), {"x": [[1] * 250, [2] * 250], "y": [0, 1]})
"""
    (script := tmp_path / "updates.py").write_text(program)
    before = bytes_each_way()
    job = mpiexec(2, script, PYTHONPATH=str(jobs.ROOT), **two_hosts)
    assert job.returncode == 0, job.stdout + job.stderr
    crossed = [now - then for now, then in zip(bytes_each_way(), before, strict=True)]
    assert min(crossed) >= 10 * (250 * 1000 * 4), crossed


def test_killing_the_far_rank_ends_the_job(two_hosts, tmp_path):
    assert_fault_ends_the_job("killed", "BAD TERMINATION", tmp_path, **two_hosts)
