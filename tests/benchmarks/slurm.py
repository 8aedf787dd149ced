"""Runs a sweep as a job array under a real one-node SLURM, whose time limit every task meets.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. Its daemons are its own, on
loopback. The exit status is 1 unless each task was requeued, and ended as an unbroken run does.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.ray_cluster import wait_until
from tests.support.runs import environment, execute, results, small, toy

CONFIG = """
ClusterName=dopa
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""
SCRIPT = """#!/bin/bash
#SBATCH --array=0-1 --time=2 --signal=B:USR1@90 --requeue --open-mode=append
exec {command} --array_task=$SLURM_ARRAY_TASK_ID --requeue
"""


def sweep(folder, seconds_per_step):
    bindings = (
        "import tests.support.slow",
        *small("dqn", toy("Sleeper")),
        "Runner.num_iterations = 30",
    )
    command = [sys.executable, "-m", "dopa.sweep", f"--base_dir={folder}", "--gin_bindings"]
    return [*command, *bindings, f"Sleeper.seconds = {seconds_per_step}", "--seeds", "0", "1"]


@contextlib.contextmanager
def daemons(folder):
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=os.uname().nodename))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"key-file": "key", "socket": "munge.socket", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "-Ff", *(f"--{flag}={folder / name}" for flag, name in files.items())]
    with contextlib.ExitStack() as running, (folder / "daemons.log").open("w") as log:
        for command in munged, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]:
            process = running.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            running.callback(process.terminate)
            wait_until((folder / "munge.socket").exists, 20)
        wait_until(lambda: "idle" in execute(["sinfo"]).stdout, 60)
        yield


def main():
    with tempfile.TemporaryDirectory() as name, daemons(folder := Path(name)):
        print(execute(["sinfo", "--version"]).stdout, end="")
        command = shlex.join(sweep(folder / "runs", 0.025))
        (folder / "job.sh").write_text(SCRIPT.format(command=command))
        subprocess.run(["sbatch", "job.sh"], cwd=folder, env=environment(), check=True)
        wait_until(lambda: not execute(["squeue", "--noheader"]).stdout, 900)
        assert execute(sweep(folder / "unbroken", 0)).returncode == 0
        passed = []
        for seed, log in enumerate(sorted(folder.glob("slurm-*.out"))):
            count = log.read_text().count("Requeuing job")
            first, second = (results(folder / x / f"seed_{seed}") for x in ("runs", "unbroken"))
            print(f"Task {seed}: requeued {count} time(s), equal to unbroken: {first == second}")
            passed.append(count and first == second)
            print("" if passed[-1] else log.read_text(), end="")
    sys.exit(0 if len(passed) == 2 and all(passed) else 1)


if __name__ == "__main__":
    main()
