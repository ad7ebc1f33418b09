"""Agents with a cache, on loopback, and a Hub whose downloads a test can hold up."""

import re
import threading
import urllib.error
import urllib.request

from harness import PATIENCE, free_port, wait_until
from origins import Hub, Reply, json_reply

MODEL = "hf://org/model"


class GatedHub(Hub):
    """Says whether its repository is public, and can keep part of each large file back."""

    def __init__(self, files, cdn):
        super().__init__(files, cdn)
        self.facts = {"id": "org/model", "private": False, "gated": False}
        self.token = None  # that files need
        self.held_back_from = None
        self.flowing = threading.Event()
        deliver = cdn.answer

        def answer(request):
            start = request.range[0] if request.range else 0
            if self.held_back_from is not None and start >= self.held_back_from:
                self.flowing.wait(PATIENCE)
            return deliver(request)

        cdn.answer = answer

    def close(self):
        self.flowing.set()
        super().close()

    def answer(self, request):
        reply = super().answer(request)
        is_entitled = request.headers.get("authorization") == f"Bearer {self.token}"
        if "/revision/" in request.path and reply.status == 200:
            return json_reply({"sha": self.commit, **self.facts})
        if self.token and "/resolve/" in request.path and not is_entitled:
            return Reply(401, headers={"X-Error-Code": "GatedRepo"})
        return reply

    def move(self, files):
        """The branch gets another commit."""
        self.files = {**self.files, **files}
        self.commit = f"{int(self.commit, 16) + 1:040x}"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments):
        return None


def http(url, method="GET", follow=True, **headers):
    """The response, whatever its status."""
    handlers = [urllib.request.ProxyHandler({}), *([] if follow else [_NoRedirects])]
    request = urllib.request.Request(url, method=method, headers=headers)
    try:
        return urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        return error


class Agent:
    def __init__(self, wc, folder, *flags):
        self.wc, self.folder, self.flags = wc, folder, flags
        self.port = free_port()
        self.via = f"127.0.0.1:{self.port}"

    def start(self, *flags, **options):
        """Returns once it listens."""
        place = ["--cache", self.folder, "--listen", self.via, "--hub", 0]
        self.member = self.wc.start("agent", *place, *self.flags, *flags, **options)
        found = wait_until(
            lambda: re.search(r"has port (\d+)", self.member.err) or self.member.process.poll()
        )
        assert not isinstance(found, int), self.member.err
        self.hub = f"http://127.0.0.1:{found[1]}"
        return self

    def kill(self):
        self.member.process.kill()
        self.member.wait()

    def metric(self, name):
        with http(f"http://{self.via}/metrics") as page:
            text = page.read().decode()
        return int(re.search(rf"^weightcast_agent_cache_{re.escape(name)} (\d+)", text, re.M)[1])

    def fetched(self, source):
        return self.metric(f'fetched_bytes_total{{from="{source}"}}')

    def pull(self, destination, *flags, source=MODEL, **options):
        command = ["pull", source, destination, "--via", self.via, "--json"]
        return self.wc.start(*command, *flags, **options)

    def cache(self, *arguments, **options):
        return self.wc.start("cache", *arguments, "--via", self.via, **options)

    def held(self):
        return self.cache("list", "--json").ends(0).report["agents"][0]["sources"]

    def get(self, path, **options):
        return http(self.hub + path, **options)

    def objects(self):
        return [path for path in (self.folder / "objects").iterdir() if not path.suffix]

    def disk_use(self):
        files = (path.lstat() for path in self.folder.rglob("*"))
        return sum({status.st_ino: status.st_blocks * 512 for status in files}.values())


def start_cluster(wc, tmp, count, *flags):
    """Returns once they have found each other."""
    agents = [Agent(wc, tmp / f"cache{number}") for number in range(count)]
    for agent in agents:
        agent.flags = ["--peers", ",".join(each.via for each in agents), *flags]
        agent.start()
    await_cluster(agents)
    return agents


def await_cluster(agents):
    wait_until(lambda: all(agent.metric("agents") == len(agents) for agent in agents))


def provenance(pull):
    (node,) = pull.ends(0).report["nodes"]
    return tuple(node[f"bytes_from_{source}"] for source in ("origin", "peers", "cache"))
