"""A real Slurm in private namespaces, and how busy `orchestrate submit` keeps its workers."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from orchestrator.ledger.database import Ledger

NEEDS = "needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2"
ADDRESS = "192.0.2.1"  # reserved for examples, and on the namespace's loopback device only
NODES = {"one": "/dev/null", "two": "/dev/zero"}  # and the file that stands for each one's GPU
# The shell is the namespace's first process. When it ends, the system ends all the others.
_DAEMONS = f"""
    set -e
    ip link set lo up
    ip address add {ADDRESS}/32 dev lo
    munged --force --socket="$PWD/munge.socket" --key-file="$PWD/munge.key" \\
        --log-file="$PWD/munge.log" --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed"
    slurmctld -D &
    for node in {" ".join(NODES)}; do slurmd -D -N $node & done
    touch up
    read -r _
"""


def is_available() -> bool:
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
    private = ["unshare", "--pid", "--fork", "--mount-proc", "--net", "true"]
    has_all = not os.getuid() and all(map(shutil.which, programs))
    return has_all and not subprocess.run(private, check=False).returncode


@dataclass(frozen=True)
class Slurm:
    home: Path
    process: psutil.Popen  # of which all daemons and jobs are descendants

    @property
    def prefix(self) -> list[str]:
        """What runs a command as on the login node."""
        network = f"--net=/proc/{self.process.pid}/ns/net"
        return ["nsenter", network, "env", f"SLURM_CONF={self.home}/slurm.conf"]

    def run(self, *command: object) -> str:
        return subprocess.check_output([*self.prefix, *map(str, command)], text=True).strip()

    def jobs(self) -> list[dict[str, str]]:
        """Return what `scontrol` shows of each job, finished or not."""
        lines = self.run("scontrol", "--oneliner", "show", "job").splitlines()
        shown = [[word.partition("=") for word in line.split()] for line in lines if "=" in line]
        return [{key: value for key, _, value in words} for words in shown]


@contextlib.contextmanager
def private_slurm() -> Iterator[Slurm]:
    """Start a cluster of two nodes, each with six cores and a faked GPU, that reaches no network.
    A job in the partition `urgent` preempts the others."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as name:
        home = Path(name)
        _configure(home)
        private = ["unshare", "--pid", "--fork", "--mount-proc", "--net", "--kill-child"]
        with (
            (home / "daemons.log").open("w") as log,
            psutil.Popen(
                [*private, "sh", "-c", _DAEMONS],
                cwd=home,
                env=os.environ | {"SLURM_CONF": f"{home}/slurm.conf"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            ) as process,
        ):
            while not (home / "up").exists():
                if process.poll() is not None:
                    raise RuntimeError((home / "daemons.log").read_text())
                time.sleep(0.1)
            slurm = Slurm(home, process)
            slurm.run("sbatch", "--wait", f"--nodes={len(NODES)}", "-o/dev/null", "--wrap=true")
            yield slurm


def _configure(home: Path) -> None:
    home.chmod(0o755)  # so that another user reaches the socket
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(64))
    gpus = [f"NodeName={node} Name=gpu File={file}\n" for node, file in NODES.items()]
    (home / "gres.conf").write_text("".join(gpus))
    host = socket.gethostname().partition(".")[0]
    nodes = [
        f"NodeName={node} NodeHostname={host} NodeAddr={ADDRESS} Port={7000 + index} "
        "CPUs=6 RealMemory=32000 Gres=gpu:1"
        for index, node in enumerate(NODES)
    ]
    settings = f"""ClusterName=test
        SlurmctldHost={host}({ADDRESS})
        AuthInfo=socket={home}/munge.socket,cred_expire=10
        StateSaveLocation={home}/state
        SlurmdSpoolDir={home}/spool-%n
        SlurmctldPidFile={home}/slurmctld.pid
        SlurmdPidFile={home}/slurmd-%n.pid
        SlurmdParameters=config_overrides
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_Core
        SchedulerParameters=sched_interval=2,batch_sched_delay=0
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        MinJobAge=3600
        MessageTimeout=60
        MailProg=/bin/true
        GresTypes=gpu"""
    partitions = ["usual Default=YES PriorityTier=1", "urgent PriorityTier=2 PreemptMode=OFF"]
    lines = [settings, *nodes, *(f"PartitionName={each} Nodes=ALL" for each in partitions)]
    (home / "slurm.conf").write_text("\n".join(lines) + "\n")


def busy_share(sleep: float, rounds: int) -> dict[str, float]:
    """Submit sleeping trials to two workers. Return the seconds for which Slurm says that we held
    the workers, and the part of that time in which a trial's own code ran."""
    spec = {
        "trainable": "benchmarks.slots:train",
        "base": {"sleep": sleep},
        "seeds": len(NODES) * rounds,
    }
    Path("queued.yaml").write_text(json.dumps(spec))
    with private_slurm() as slurm:
        submit = [sys.executable, "-m", "orchestrator", "submit", "queued.yaml"]
        slurm.run(*submit, f"--workers={len(NODES)}", "--", "--gpus=1")
        while slurm.run("squeue", "--noheader"):
            time.sleep(1)
        workers = [job for job in slurm.jobs() if job["JobName"].endswith("-worker")]
    times = [
        [datetime.fromisoformat(job[key]) for key in ("StartTime", "EndTime")] for job in workers
    ]
    held = sum((end - start).total_seconds() for start, end in times)
    with Ledger(Path("runs/queued")) as ledger:
        busy = sum(trial.metrics["end"] - trial.metrics["start"] for trial in ledger.trials())
    return {"held": held, "busy": busy / held}


if __name__ == "__main__":
    if not is_available():
        sys.exit(f"This benchmark {NEEDS}.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["PYTHONPATH"] = str(Path(__file__).absolute().parents[1])
        found = busy_share(sleep=30, rounds=int(sys.argv[1]) if sys.argv[1:] else 4)
    print(f"Workers held for {found['held']:.0f} s in all, and busy for {found['busy']:.1%} of it.")
