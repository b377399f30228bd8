"""Runs sweeps under Ray's autoscaler: `python autoscaled.py VERSION SWEEP...`.

It uses fixed ports and leaves daemons behind, so this program works only as the first process of
a private process and network namespace. When it ends, the system ends all that it started.
"""

import fcntl
import json
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
HEAD = "f" * 51 + "00000"  # the id that Ray's local node provider expects


def enter(home):
    if psutil.pids() != [1] or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This is not a private namespace, so nothing was started.")
    with socket.socket() as any_socket:
        set_flags, up = 0x8914, 1  # from linux/sockios.h and net/if.h
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
    # This file is what keeps Ray's API server from asking the cloud's metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=str(home), RAY_USAGE_STATS_ENABLED="0", TMPDIR=str(home))
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"


def autoscaler(home, version, *sweeps):
    """A head without cores, which may add two nodes. Each sweep is a JSON list of arguments."""
    worker = {"CPU": 2, "GPU": 1, "object_store_memory": 100_000_000}
    config = {
        "cluster_name": "growing",
        "provider": {
            # By its class: under its own name it needs a file that Ray's wheel lacks.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": version == "2",
        },
        "max_workers": 2,
        "idle_timeout_minutes": 10,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "upscaling_speed": 1.0,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for step in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray"):
        config[f"{step}_commands"] = []
    config["worker_start_ray_commands"] = []
    (home / "cluster.json").write_text(json.dumps(config))
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    own = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    own["RAY_enable_autoscaler_v2"] = str(int(version == "2"))
    if version == "2":
        own |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    start = ["ray", "start", "--head", "--num-cpus=0", "--disable-usage-stats"]
    start += ["--include-dashboard=false", "--object-store-memory=100000000"]
    start += [f"--autoscaling-config={home}/cluster.json"]
    subprocess.run(start, env=os.environ | own, check=True, cwd=home)
    for words in sweeps:
        command = [sys.executable, "-m", "orchestrator", "sweep", *json.loads(words)]
        print("status", subprocess.run([*command, "--address=auto"]).returncode, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        enter(Path(short))
        autoscaler(Path(short), *sys.argv[1:])
