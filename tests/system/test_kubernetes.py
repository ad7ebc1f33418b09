"""The Helm chart and its example, on real Kubernetes with three nodes. The Hub is a stand-in."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import threading

import pytest
from cluster import needs, serve_hub
from harness import CHECKOUT, MIB, PROGRAM, contents, noise, write_tree
from kubernetes_lab import PACKAGES, PATIENCE, eventually, program, running_kubernetes, sent

pytestmark = needs(*PACKAGES)

CHART = CHECKOUT / "packaging/helm/weightcast"
EXAMPLE = CHECKOUT / "examples/kubernetes/cached-model.yaml"
CACHE = "/var/lib/weightcast"
USER = 65532
FILES = {"config.json": b"{}", "a.bin": noise(40 * MIB + 1), "more/b.bin": noise(9 * MIB, 1)}
SIZE = sum(map(len, FILES.values()))
SOURCES = ("origin", "peers", "cache")


@pytest.fixture(scope="module")
def cluster():
    with running_kubernetes(3, PROGRAM) as cluster:
        cluster.kubectl("taint", "node", "n3", "nvidia.com/gpu=present:NoSchedule")
        strictly = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", "default", strictly)
        yield cluster


@pytest.fixture
def hub(cluster, serve):
    return serve_hub(cluster.lab, serve, FILES)


class Release:
    """The chart in the namespace weightcast, and pods that use it in the default one."""

    def __init__(self, cluster, hub):
        self.cluster, self._hub = cluster, hub
        self._pods = 0

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace=weightcast", *arguments, **options)

    def install(self, values=None, wait=True):
        """Or upgrade. Returns Helm's notes."""
        values = {"hub": {"upstream": self._hub.url}, **(values or {})}
        command = ["helm", "upgrade", "--install", "weightcast", CHART, "--values=-"]
        place = ["--namespace=weightcast", "--create-namespace"]
        notes = self.cluster.run(*command, *place, stdin=json.dumps(values).encode()).stdout
        if wait:
            self.kubectl("rollout", "status", "daemonset/weightcast", f"--timeout={PATIENCE}s")
            self.cluster.await_agents()
        return notes.decode()

    def remove(self):
        print(self.kubectl("get", "pods", "--all-namespaces", "--output=wide"))
        for agent in self.agents().values():
            print(self.kubectl("logs", agent["metadata"]["name"], "--all-containers", check=False))
        self.cluster.kubectl("delete", "pods,secrets", "--all")
        self.cluster.run("helm", "uninstall", "weightcast", "--namespace=weightcast", check=False)
        eventually(lambda: not self.agents())
        self.kubectl("delete", "secrets", "--all")
        for node in self.cluster.nodes:
            shutil.rmtree(self.cluster.path(node, CACHE), ignore_errors=True)

    def agents(self):
        pods = self.cluster.get("pods", "--namespace=weightcast")["items"]
        # Until it is scheduled, a DaemonSet's pod has no node.
        return {pod["spec"].get("nodeName"): pod for pod in pods}

    def in_agent(self, node, *command, **options):
        name = self.agents()[node]["metadata"]["name"]
        return self.kubectl("exec", name, "--container=agent", "--", *command, **options)

    def await_agent(self, node):
        name = eventually(lambda: self.agents().get(node))["metadata"]["name"]
        self.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", f"pod/{name}")

    def token(self, secret="weightcast"):
        found = self.cluster.get("secret", secret, "--namespace=weightcast")
        return base64.b64decode(found["data"]["token"])

    def share_token(self, secret="weightcast"):
        copy = ["create", "secret", "generic", "weightcast", "--from-file=token=/dev/stdin"]
        self.cluster.kubectl(*copy, stdin=self.token(secret))

    def start_example(
        self, node, script="cd /models/gpt2 && sha256sum $FILES", pull=True, again=False
    ):
        """With the stand-in's model, and a script in place of Hugging Face's client."""
        read = ["create", "--dry-run=client", "--output=json", f"--filename={EXAMPLE}"]
        pod = json.loads(self.cluster.kubectl(*read).replace("openai-community/gpt2", "org/model"))
        self._pods += 1
        name = pod["metadata"]["name"] = f"example-{self._pods}"
        pod["spec"]["nodeName"] = node
        if not again:
            pod["spec"]["restartPolicy"] = "Never"
        pod["spec"]["initContainers"][0]["args"].append("--json")
        if not pull:
            del pod["spec"]["initContainers"]
        client = pod["spec"]["containers"][0]
        client |= {"image": "busybox", "command": ["sh", "-o", "pipefail", "-ec", script]}
        client["env"].append({"name": "FILES", "value": " ".join(FILES)})
        self.cluster.kubectl("create", "--filename=-", stdin=json.dumps(pod).encode())
        return name

    def has_the_model(self, pod):
        def phase():
            return self.cluster.get("pod", pod)["status"]["phase"]

        eventually(lambda: phase() in ("Succeeded", "Failed"))
        said = self.cluster.kubectl("logs", pod, "--all-containers", check=False)
        assert phase() == "Succeeded", said or self.cluster.kubectl("logs", pod, "--container=pull")
        digests = [line.split()[0] for line in self.cluster.kubectl("logs", pod).splitlines()]
        assert digests == [hashlib.sha256(content).hexdigest() for content in FILES.values()]

    def pulled(self, pod):
        """The bytes that came from each of SOURCES."""
        self.has_the_model(pod)
        log = self.cluster.kubectl("logs", pod, "--container=pull")
        assert "without the agent" not in log
        # A container's log has both of its streams.
        report, _ = json.JSONDecoder().raw_decode(log[log.index("{") :])
        return {source: report["nodes"][0][f"bytes_from_{source}"] for source in SOURCES}


@pytest.fixture
def release(cluster, hub):
    release = Release(cluster, hub)
    yield release
    release.remove()


def test_an_agent_runs_confined_on_every_node(release):
    release.install({"prometheusAnnotations": True})
    agents = release.agents()
    assert sorted(agents) == release.cluster.nodes
    for node, agent in agents.items():
        lines = release.in_agent(node, "cat", "/proc/1/status").splitlines()
        status = {line.split(":")[0]: line.split()[1:] for line in lines}
        assert status["Name"] == ["weightcast"]
        assert status["Uid"] == status["Gid"] == [str(USER)] * 4
        assert int(status["CapBnd"][0], 16) == 0
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
        assert " / overlay ro," in release.in_agent(node, "cat", "/proc/1/mounts")
        assert release.cluster.path(node, CACHE).stat().st_uid == USER
        port = agent["metadata"]["annotations"]["prometheus.io/port"]
        metrics = f"http://{agent['status']['podIP']}:{port}/metrics"
        assert b"weightcast_" in release.cluster.run("busybox", "wget", "-qO-", metrics).stdout


def test_nodes_that_pull_at_once_read_the_origin_once(release, hub):
    release.install()
    release.share_token()
    pods = [release.start_example(node) for node in ("n1", "n2")]
    assert sum(release.pulled(pod)["peers"] for pod in pods) > 0
    assert SIZE <= sent(hub) < 1.1 * SIZE
    # Each of these would miss, now and then, if the Service led to any other node's agent.
    for pod in [release.start_example(node) for node in ("n1", "n2") * 3]:
        assert release.pulled(pod) == {"origin": 0, "peers": 0, "cache": SIZE}


def test_a_pod_with_only_hf_endpoint_gets_the_model(release, hub):
    release.install()
    fetch = "for f in $FILES; do wget -qO- $HF_ENDPOINT/org/model/resolve/main/$f | sha256sum; done"
    for node in ("n1", "n3"):
        release.has_the_model(release.start_example(node, fetch, pull=False))
    assert SIZE <= sent(hub) < 1.1 * SIZE


def test_an_agent_at_a_new_address_has_its_cache_and_its_peers(release, hub):
    release.install()
    release.share_token()
    release.pulled(release.start_example("n1"))
    before, old = sent(hub), release.agents()["n1"]
    release.kubectl("delete", "pod", old["metadata"]["name"])
    release.await_agent("n1")
    assert release.agents()["n1"]["status"]["podIP"] != old["status"]["podIP"]
    release.cluster.await_agents()
    assert release.pulled(release.start_example("n1"))["cache"] == SIZE
    assert release.pulled(release.start_example("n2"))["origin"] == 0
    assert sent(hub) == before


def test_the_example_outlives_the_agent_that_it_pulls_from(release, hub):
    release.install()
    release.share_token()
    asked, replaced = threading.Event(), threading.Event()

    def hold_back(request, _):
        if not request.is_probe:
            asked.set()
            replaced.wait(PATIENCE)

    hub.cdn.script = hold_back
    pod = release.start_example("n1", again=True)
    assert asked.wait(PATIENCE)
    release.kubectl("delete", "pod", release.agents()["n1"]["metadata"]["name"])
    replaced.set()
    release.has_the_model(pod)


def test_an_upgrade_keeps_the_token_and_the_cache(release, hub):
    release.install()
    release.share_token()
    release.pulled(release.start_example("n1"))
    before, token, old = sent(hub), release.token(), release.agents()
    release.install({"tls": True, "cache": {"size": "1G"}})
    assert release.token() == token
    for node, agent in release.agents().items():
        assert agent["metadata"]["uid"] != old[node]["metadata"]["uid"]
        assert agent["status"]["containerStatuses"][0]["restartCount"] == 0
    assert release.pulled(release.start_example("n2"))["origin"] == 0
    assert sent(hub) == before


def test_with_a_folder_and_a_secret_of_ones_own_nothing_runs_as_root(release):
    for node in release.cluster.nodes:
        release.cluster.path(node, CACHE).mkdir(0o700)
        os.chown(release.cluster.path(node, CACHE), 1234567, 1234567)
    release.kubectl("create", "namespace", "weightcast", check=False)
    release.kubectl("create", "secret", "generic", "own", f"--from-literal=token={'5' * 64}")
    release.install(
        {"cache": {"chown": False}, "user": 1234567, "token": {"existingSecret": "own"}}
    )
    assert not any("initContainers" in agent["spec"] for agent in release.agents().values())
    assert "secret/weightcast\n" not in release.kubectl("get", "secrets", "--output=name")
    release.share_token("own")
    release.pulled(release.start_example("n1"))


def test_a_folder_that_the_node_uses_is_not_given_away(release):
    used = write_tree(release.cluster.path("n1", CACHE), {"theirs": b"x"})
    (release.cluster.path("n2", CACHE) / "lost+found").mkdir(parents=True)
    release.install(wait=False)
    advice = f"{CACHE} is not user {USER}'s"
    eventually(lambda: advice in json.dumps(release.agents().get("n1", {}).get("status")))
    assert (used.stat().st_uid, contents(used)) == (0, {"theirs": b"x"})
    release.await_agent("n2")


def test_agents_get_their_nodes_labels_and_values_as_they_were_written(release):
    release.kubectl("label", "nodes", "n1", "n2", "topology.kubernetes.io/zone=west")
    release.kubectl("label", "node", "n1", "rack=07")
    odd = "s3://bucket/a b: #\"'{{ .Values }}$(WEIGHTCAST_TOKEN)/"
    labels = ["topology.kubernetes.io/zone", "rack"]
    release.install({"locality": {"nodeLabels": labels}, "allow": [odd, "hf://org/"]})
    for node, locality in {"n1": "west/07", "n2": "west/", "n3": "/"}.items():
        variables = release.in_agent(node, "cat", "/proc/1/environ").split("\0")
        assert f"WEIGHTCAST_LOCALITY={locality}" in variables
    assert f"--allow={odd}" in release.in_agent("n1", "cat", "/proc/1/cmdline").split("\0")
    assert "serviceaccount" not in release.in_agent("n1", "cat", "/proc/1/mounts")


@pytest.mark.parametrize(
    "setting",
    ["user=0", "cache.size=100Gi", "cache.hostPath=/", "hub.port=18080", "alow={hf://a/}"],
)
def test_a_wrong_value_is_refused(setting, tmp):
    command = [program("helm"), "template", CHART, "--set", setting]
    done = subprocess.run(command, env={"HOME": tmp}, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert setting.split("=")[0].split(".")[-1] in done.stderr
