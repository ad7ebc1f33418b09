"""The Dockerfile's image: built by buildah, and run by the examples on real Kubernetes.

Its base is made from Debian's packages, so no registry is needed. The Hub is a stand-in.
"""

import json
import shutil
import subprocess

import pytest
from cluster import needs, serve_hub
from debian import debian_system, install_packages
from harness import CHECKOUT, MIB, contents, noise, staged_bytes
from kubernetes_lab import PACKAGES, PATIENCE, eventually, running_kubernetes, sent

pytestmark = needs(*PACKAGES)

EXAMPLES = CHECKOUT / "examples/kubernetes"
FILES = {"config.json": b"{}", "a.bin": noise(40 * MIB + 1), "more/b.bin": noise(9 * MIB, 1)}
SIZE = sum(map(len, FILES.values()))
MODEL = "/var/lib/models/gpt2"
WAIT = f"--timeout={PATIENCE}s"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    install_packages("image")
    folder = tmp_path_factory.mktemp("image")
    store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]

    def buildah(*words):
        return subprocess.check_output(["buildah", *store, *words], text=True).strip()

    base = buildah("from", "scratch")
    buildah("add", base, debian_system("base", ".tar", "--variant=minbase"), "/")
    buildah("commit", "--rm", base, "docker.io/library/debian:12")
    buildah("tag", "debian:12", "docker.io/library/debian:12-slim")
    how = ["--pull-never", "--isolation=chroot", "--tag=weightcast"]
    buildah("build", *how, f"--file={EXAMPLES}/Dockerfile", CHECKOUT)
    buildah("push", "weightcast", f"docker-archive:{folder}/image.tar:weightcast:latest")
    shutil.rmtree(folder / "store")
    return folder / "image.tar"


@pytest.fixture(scope="module")
def cluster(image):
    with running_kubernetes(4, None) as cluster:
        cluster.load_image(image)
        cluster.kubectl("create", "secret", "generic", "weightcast", "--from-literal=token=secret")
        for number, node in enumerate(cluster.nodes):
            labels = ["topology.kubernetes.io/zone=west", f"rack=r{number % 2}"]
            cluster.kubectl("label", "node", node, *labels)
        yield cluster


@pytest.fixture
def hub(cluster, serve):
    yield serve_hub(cluster.lab, serve, FILES)
    print(cluster.kubectl("describe", "pods"))
    print(cluster.kubectl("logs", "--selector=job-name=stage", "--prefix", check=False))
    cluster.kubectl("delete", "jobs,daemonsets,pods", "--all", "--cascade=foreground")
    for node in cluster.nodes:
        shutil.rmtree(cluster.path(node, MODEL), ignore_errors=True)


def start_job(cluster, hub, *flags):
    """As it stands, but for the Hub and the model."""
    text = (EXAMPLES / "job.yaml").read_text().replace("openai-community/gpt2", "org/model")
    variable, last = "- name: WEIGHTCAST_TOKEN\n", "- --allow-partial\n"
    indent = " " * 12
    text = text.replace(
        variable, f"- {{name: HF_ENDPOINT, value: '{hub.url}'}}\n{indent}{variable}"
    )
    text = text.replace(last, last + "".join(f"{indent}- {flag}\n" for flag in flags))
    cluster.kubectl("apply", "--filename=-", stdin=text.encode())


def await_job(cluster):
    cluster.kubectl("wait", "--for=condition=Complete", "job/stage", WAIT)
    assert all(contents(cluster.path(node, MODEL)) == FILES for node in cluster.nodes)


def test_the_indexed_job_downloads_once_for_all_nodes(cluster, hub):
    start_job(cluster, hub, "--json")
    await_job(cluster)
    assert sent(hub) < 1.1 * SIZE
    first = "--selector=batch.kubernetes.io/job-completion-index=0"
    said = cluster.kubectl("logs", first, "--container=weightcast", "--tail=-1")
    (report,) = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    assert [node["state"] for node in report["nodes"]] == ["complete"] * 4
    # The pods have their nodes' racks, so one member of each goes to the origin.
    assert sum(node["bytes_fetched"] > 0 for node in report["nodes"]) == 2


def test_the_job_outlives_its_first_pod(cluster, hub):
    start_job(cluster, hub, "--limit-rate=2M")
    eventually(lambda: all(staged_bytes(cluster.path(n, MODEL).parent) for n in cluster.nodes))
    first = "--selector=batch.kubernetes.io/job-completion-index=0"
    cluster.kubectl("delete", "pod", first, "--grace-period=1")
    await_job(cluster)


def test_the_agents_of_the_daemon_set_serve_their_nodes_folders(cluster, hub):
    start_job(cluster, hub)
    await_job(cluster)
    cluster.kubectl("apply", f"--filename={EXAMPLES}/agent.yaml")
    cluster.kubectl("rollout", "status", "daemonset/weightcast-agent", WAIT)
    source = f"weightcast://{cluster.lab.address(2)}/models/gpt2"
    how = ["--image=weightcast", "--image-pull-policy=Never", "--env=WEIGHTCAST_TOKEN=secret"]
    cluster.kubectl("run", "pull", *how, "--restart=Never", "--", "pull", source, "/copy")
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/pull", WAIT)
    assert "3 files, 49.0 MiB" in cluster.kubectl("logs", "pull")


def test_the_chart_runs_it(cluster, hub):
    chart = CHECKOUT / "packaging/helm/weightcast"
    place = ["--namespace=weightcast", "--create-namespace", f"--set=hub.upstream={hub.url}"]
    cluster.run("helm", "install", "weightcast", chart, *place, "--wait", WAIT)
    cluster.await_agents()
    pull = ["weightcast", "cache", "warm", "hf://org/model", "--all-peers", "--json"]
    said = cluster.kubectl("exec", "--namespace=weightcast", "daemonset/weightcast", "--", *pull)
    assert json.loads(said)["ok"]
    assert SIZE <= sent(hub) < 1.1 * SIZE
