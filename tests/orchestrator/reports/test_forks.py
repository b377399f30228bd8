"""Each script runs in a process of its own, since pytest's workers have threads."""

import os
import subprocess
import sys

import pytest

from tests.projects import Project

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)

START = """
import os, threading, time
from functools import partial
from orchestrator.reports.plots.forks import side_by_side
me = os.getpid()
def job(number):
    time.sleep(0.05)
    return number, os.getpid()
"""


def run(script):
    return subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)


def test_results_keep_their_order_and_come_from_several_forks():
    script = """
numbers, pids = zip(*side_by_side([partial(job, n) for n in range(9)]))
print(numbers == tuple(range(9)), len(set(pids)) > 1, me in pids)
"""
    assert run(script).stdout.split() == ["True", "True", "False"]


def test_the_work_of_a_dead_fork_is_done_here_and_an_error_is_raised_here():
    script = """
print(side_by_side([lambda: os.getpid() == me or os._exit(1)] * 9))
side_by_side([partial(job, 0), lambda: 1 / 0])
"""
    outcome = run(script)
    assert outcome.stdout.strip() == str([True] * 9)
    assert outcome.stderr.count("ZeroDivisionError") == 1


def test_a_process_with_threads_does_not_fork():
    script = """
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
print(side_by_side([os.getpid] * 3) == [me] * 3)
"""
    assert run(script).stdout.strip() == "True"


def test_no_fork_outlives_a_killed_parent():
    script = "side_by_side([lambda: os.write(1, b'%d\\n' % job(0)[1])] * 10_000)"
    with subprocess.Popen([sys.executable, "-c", START + script], stdout=subprocess.PIPE) as parent:
        forks = {int(parent.stdout.readline()) for _ in range(6)}
        parent.kill()
        Project.wait_for(lambda: not any(map(Project.is_alive, forks)), seconds=20)
    assert parent.pid not in forks
