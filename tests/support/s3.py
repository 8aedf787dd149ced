"""MinIO on loopback: a real S3 server, which a test can stop and start again."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.support.ray_cluster import wait_until

KEY, SECRET = "dummy-key", "dummy-secret"


class S3Server:
    def __init__(self, folder):
        places = os.pathsep.join([str(Path(sys.prefix, "minio", "bin")), os.environ["PATH"]])
        if not (program := shutil.which("minio", path=places)):
            pytest.skip("This needs MinIO, which `make test` installs where there is micromamba.")
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.endpoint, self._folder = f"http://{address}", folder
        self._command = [program, "server", folder / "data", "--address", address, "--quiet"]
        (folder / "data" / "bucket").mkdir(parents=True)
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        }

    def start(self):
        variables = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_CI_CD": "1"}
        variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self._folder)}
        self._process = subprocess.Popen(
            self._command, env=os.environ | variables, stdout=subprocess.DEVNULL
        )
        wait_until(self._is_ready, 60)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        try:
            return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=5).ok
        except requests.ConnectionError:
            return False
