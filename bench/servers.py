"""Real servers on a lab's hosts. Each ends with its lab."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

from lab import Lab
from measure import PROGRAM, wait_for_port

S3_PORT = 8333


def conda_program(name: str, package: str) -> Path:
    """From PATH, or else from conda-forge. It is kept beside the build."""
    if found := shutil.which(name):
        return Path(found)
    folder = PROGRAM.parent / "conda-tools" / package
    if not (folder / "bin" / name).exists():
        if not shutil.which("micromamba"):
            raise FileNotFoundError(f"{name} is missing; install it, or micromamba to fetch it")
        create = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "-c", "conda-forge"]
        subprocess.run([*create, "--prefix", str(folder), package], check=True)
    return folder / "bin" / name


def serve(lab: Lab, host: int, port: int, command: list[str | Path]) -> None:
    path = lab.root / f"server-{host}-{port}.log"
    with path.open("w") as log:
        server = subprocess.Popen(lab.on(host, command), stdout=log, stderr=log)
    try:
        wait_for_port(server, port)
    except RuntimeError as error:
        raise RuntimeError(f"{error}, saying:\n{path.read_text()}") from None


def start_nginx(lab: Lab, host: int, settings: str = "") -> None:
    """Serves the host's /mnt/www on port 80. `settings` go into its http block."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path /mnt/nginx-{kind};" for kind in kinds)
    (lab.disk(host) / "nginx.conf").write_text(
        "daemon off; master_process off; pid /mnt/nginx.pid;"
        "events { worker_connections 2048; }"
        f"http {{ access_log off; sendfile on; {temporary} {settings}"
        f"server {{ listen 80; root /mnt/www; }} }}"
    )
    serve(lab, host, 80, ["nginx", "-e", "stderr", "-c", "/mnt/nginx.conf"])


class SeaweedS3:
    """SeaweedFS's S3 gateway, which takes only signed requests, and rclone as its client."""

    def __init__(self, lab: Lab, host: int) -> None:
        self._lab = lab
        key, secret = "weightcast", os.urandom(16).hex()
        identity = {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (lab.disk(host) / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (lab.disk(host) / "weed").mkdir()
        endpoint = f"http://{lab.address(host)}:{S3_PORT}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._remote = f":s3,provider=SeaweedFS,env_auth=true,endpoint='{endpoint}':"
        self._rclone = conda_program("rclone", "rclone")
        server = ["server", "-s3", "-s3.config=/mnt/s3.json", "-dir=/mnt/weed"]
        settings = [f"-ip={lab.address(host)}", "-master.telemetry=false", "-volume.max=32"]
        serve(lab, host, S3_PORT, [conda_program("weed", "seaweedfs"), *server, *settings])

    def upload(self, host: int, folder: Path, key: str) -> None:
        """`key` is BUCKET/PREFIX."""
        self._copy(host, str(folder), self._remote + key)

    def download(self, host: int, key: str, folder: Path) -> None:
        self._copy(host, self._remote + key, str(folder))

    def _copy(self, host: int, source: str, destination: str) -> None:
        command = [str(self._rclone), "copy", "--config=", source, destination]
        environment = {"PATH": os.environ["PATH"], **self.environment}
        subprocess.run(self._lab.on(host, command), env=environment, check=True)
