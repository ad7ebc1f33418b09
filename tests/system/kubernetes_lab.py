"""Real Kubernetes on a lab. Host 0 has the control plane and DNS, and each other host is a node.

Nodes have no route out of the lab, so their images are made here, from this machine's files.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest
from debian import install_packages
from lab import Lab
from servers import conda_program

# Later ones no longer take Debian 12's containerd.
VERSION = "1.34"
PACKAGES = {
    "kube-apiserver": f"kubernetes-server={VERSION}",
    "kube-controller-manager": f"kubernetes-server={VERSION}",
    "kube-scheduler": f"kubernetes-server={VERSION}",
    "kubelet": f"kubernetes-node={VERSION}",
    "kube-proxy": f"kubernetes-node={VERSION}",
    "kubectl": f"kubernetes-client={VERSION}",
    "etcd": "etcd",
    "coredns": "coredns",
    "helm": "kubernetes-helm",
}
PATIENCE = 300  # seconds; only a hang takes this long

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "pause:latest"
  # Lowering a score takes CAP_SYS_RESOURCE, which root in a sandbox may lack.
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "/mnt/cni" }
"""


def program(name):
    return conda_program(name, PACKAGES[name])


def eventually(condition):
    """Asks less often than harness.wait_until, since each question here starts a program."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came"
        time.sleep(0.5)
    return value


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _tar(files, links=()):
    """`links` are names in /bin for busybox."""
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name in links:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(entry)
    return made.getvalue()


def _layer(path, *loaded):
    """A program with its libraries, and with those that it loads only when it runs."""
    known = dict(reversed(re.findall(r"(\S+) \(.*\) => (\S+)", _output("ldconfig", "-p"))))
    libraries = {known[name] for name in loaded}
    for user in [path, *libraries]:
        listed = subprocess.run(["ldd", user], capture_output=True, text=True, check=False).stdout
        libraries |= set(re.findall(r"(/\S+) \(0x", listed))
    files = {name: Path(name).read_bytes() for name in libraries}
    return _tar(files | {f"/bin/{path.name}": path.read_bytes()})


def _images(weightcast):
    """An archive as `docker save` writes it. `weightcast` is the program, or None for no image."""
    busybox = shutil.which("busybox")
    tools = set(_output(busybox, "--list").split()) - {"busybox"}
    shell = _tar({"/bin/busybox": Path(busybox).read_bytes()}, tools)
    images = {
        "pause": (["sleep", "inf"], [shell]),
        "busybox": (["sh"], [shell]),
        "kubectl": (["kubectl"], [shell, _layer(program("kubectl"))]),
    }
    if weightcast:
        images["weightcast"] = (["weightcast"], [shell, _layer(weightcast, "libcurl.so.4")])
    files, manifest = {}, []
    for name, (entrypoint, layers) in images.items():
        digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
        paths = [f"{digest}/layer.tar" for digest in digests]
        files |= zip(paths, layers, strict=True)
        settings = {
            "os": "linux",
            "architecture": _output("dpkg", "--print-architecture").strip(),
            "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
        files[f"{name}.json"] = json.dumps(settings).encode()
        manifest.append({"Config": f"{name}.json", "RepoTags": [f"{name}:latest"], "Layers": paths})
    return _tar(files | {"manifest.json": json.dumps(manifest).encode()})


def _remove_cgroup(group):
    """It is busy until the last of its processes is gone."""
    for folder, _, _ in os.walk(group, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not group.exists()


class Kubernetes:
    """`folder` is on a real disk, for the nodes' files. `close` also closes the lab."""

    def __init__(self, lab, folder, weightcast):
        self.lab, self.folder = lab, folder
        self.nodes = lab.names[1:]
        self._processes, self._node_processes, self._cgroups = [], [], []
        self._kubeconfig = lab.root / "kubeconfig"
        folders = dict.fromkeys(str(program(name).parent) for name in PACKAGES)
        # Without the user's own variables, nothing here can find a cluster of theirs.
        self._environment = {
            "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
            "HOME": str(folder),
            "KUBECONFIG": str(self._kubeconfig),
        }
        try:
            self._start(weightcast)
        except BaseException:
            for log in sorted(folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")
            self.close()
            raise

    def close(self):
        self.lab.close()
        for process in self._processes:
            process.kill()
            process.wait()
        for group in self._cgroups:
            eventually(lambda group=group: _remove_cgroup(group))

    def run(self, *command, stdin=b"", check=True):
        """For kubectl and helm."""
        done = subprocess.run(
            self.lab.on(0, command),
            input=stdin,
            env=self._environment,
            capture_output=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert done.returncode == 0 or not check, (done.stdout + done.stderr).decode()
        return done

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options).stdout.decode()

    def await_agents(self):
        """Until each of the chart's agents works with all the others."""

        def knows_all(agent):
            url = f"http://{agent['status']['podIP']}:18080/metrics"
            metrics = self.run("busybox", "wget", "-qO-", url).stdout.decode()
            return f"weightcast_agent_cache_agents {len(self.nodes)}" in metrics.splitlines()

        eventually(lambda: all(map(knows_all, self.get("pods", "--namespace=weightcast")["items"])))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def path(self, node, path):
        """Where a node's path under /var is, as seen from outside."""
        return self.folder / node / Path(path).relative_to("/var")

    def load_image(self, archive):
        for node in self._node_processes:
            enter = ["nsenter", f"--target={node.pid}", "--mount", "--net"]
            _output(*enter, "ctr", "--namespace=k8s.io", "images", "import", archive)

    def _launch(self, host, name, *command):
        with (self.folder / f"{name}.log").open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._processes.append(
                subprocess.Popen(self.lab.on(host, command), env=self._environment, **options)
            )

    def _await(self, *command):
        def succeeds():
            assert all(process.poll() is None for process in self._processes), "a server ended"
            return self.run(*command, check=False).returncode == 0

        eventually(succeeds)

    def _start(self, weightcast):
        self._start_control_plane()
        images = _images(weightcast)
        for host in range(1, self.lab.size):
            self._start_node(host, images)
        nodes = [f"node/{node}" for node in self.nodes]
        self._await("kubectl", "wait", "--for=condition=Ready", "--timeout=5s", *nodes)
        self._await("kubectl", "get", "serviceaccount", "default")

    def _start_control_plane(self):
        root, address, token = self.lab.root, self.lab.address(0), os.urandom(16).hex()
        key, certificate = root / "key.pem", root / "certificate.pem"
        names = f"subjectAltName=IP:{address},IP:10.96.0.1"
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext {names}"
        self.run(*request.split(), "-keyout", key, "-out", certificate)
        (root / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{address}:6443", "certificate-authority": str(certificate)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(settings))
        (root / "Corefile").write_text(
            f"cluster.local {{\n kubernetes {{\n kubeconfig {self._kubeconfig} lab\n }}\n}}\n"
            ". {\n template ANY ANY {\n rcode NXDOMAIN\n }\n}\n"
        )

        def launch(name, *flags):
            self._launch(0, name, name, *flags)

        launch("etcd", "--data-dir=/mnt/etcd")
        launch(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={address}",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={root / 'tokens'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=lab",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        self._await("kubectl", "get", "--raw=/readyz")
        alone = [f"--kubeconfig={self._kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        launch("kube-scheduler", *alone)
        launch(
            "kube-controller-manager",
            *alone,
            f"--root-ca-file={certificate}",
            "--flex-volume-plugin-dir=/mnt/plugins",
        )
        launch("coredns", "-conf", root / "Corefile")

    def _start_node(self, host, images):
        lab, name, disk = self.lab, self.lab.names[host], self.lab.disk(host)
        lab.ip(host, f"route add default via {lab.address(0)}")
        for other in set(range(lab.size)) - {host}:
            lab.ip(other, f"route add 10.244.{host}.0/24 via {lab.address(host)}")
        addresses = {
            "type": "host-local",
            "subnet": f"10.244.{host}.0/24",
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        network = {
            "cniVersion": "1.0.0",
            "name": "lab",
            "plugins": [{"type": "ptp", "ipam": addresses}],
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            # Only the lab can reach it.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [lab.address(0)],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/mnt/plugins",
            "oomScoreAdj": 0,
            "failSwapOn": False,
            # However full this machine's disk is, pods and images stay.
            "evictionHard": {"nodefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
        (disk / "cni").mkdir()
        (disk / "cni/lab.conflist").write_text(json.dumps(network))
        (disk / "kubelet.json").write_text(json.dumps(kubelet))
        (disk / "containerd.toml").write_text(_CONTAINERD)
        (disk / "images.tar").write_bytes(images)
        (disk / "kubeconfig").symlink_to(self._kubeconfig)
        apart = ["unshare", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = Path(__file__).with_name("kubernetes_node")
        groups = self._make_cgroups(f"{lab.root.name}-{name}")
        self._launch(host, name, *apart, script, self.folder / name, *groups)
        self._node_processes.append(self._processes[-1])

    def _make_cgroups(self, name):
        """Below this process's own, so that its limits still hold. Version 2 allows no controllers
        below a group that has processes, so there it is at the top."""
        top = Path("/sys/fs/cgroup")
        own = re.findall(
            r"^[1-9]\d*:(?:name=)?(.+?):/(.*)", _output("cat", "/proc/self/cgroup"), re.M
        )
        groups = [top / controllers / path / name for controllers, path in own] or [top / name]
        for group in groups:
            group.mkdir()
            self._cgroups.append(group)
            # In version 1, a new set has no processors, and so takes no process.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if own and (group / setting).exists():
                    (group / setting).write_text((group.parent / setting).read_text())
        return groups


@contextlib.contextmanager
def running_kubernetes(nodes, weightcast):
    if os.geteuid() != 0:
        pytest.fail("these tests make network namespaces, so they need root")
    install_packages("kubernetes")
    with (
        tempfile.TemporaryDirectory(prefix="weightcast-test-") as folder,
        Lab(nodes + 1) as lab,
        contextlib.closing(Kubernetes(lab, Path(folder), weightcast)) as cluster,
    ):
        yield cluster


def sent(hub):
    """Without the probes of one byte, which a pull also makes for files that are held."""
    log = hub.log + hub.cdn.log
    return sum(len(got.body) for asked, got in log if "ETag" in got.headers and not asked.is_probe)
