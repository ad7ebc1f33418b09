"""The commands of the README and the manual, as they stand there.

Only the places differ: paths are below a temporary folder, all hosts are this machine, the origins
are stand-ins, and `srun` starts two tasks.
"""

import re
import sys

import pytest
from harness import BUILD, CHECKOUT, contents, noise, wait_until, write_tree
from origins import S3, Hub, Web

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
# tests/system/test_manual.py runs the tutorial and the recipes, and the reference has signatures.
GUIDES = [
    page for page in PAGES if page.parent.parent != CHECKOUT / "docs" and page.stem != "tutorial"
]
FILES = {"config.json": b"{}", "model.safetensors": noise(100_000)}
SOURCES = ["data/model", "shared/model", "nvme/ckpt/step-100", "nvme/llama", "ckpt/step-100"]
SOURCES += ["ckpt/step-13"]
TOOLS = {
    "ssh": b'#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n',
    "srun": b"""#!/bin/sh
export SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=localhost
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@" && wait $!
""",
}


def blocks(*languages):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    return [
        block for page in GUIDES for block in re.findall(pattern, page.read_text(), re.M | re.S)
    ]


COMMANDS = re.findall(
    r"^(?:\$ )?((?:srun )?weightcast [^#\n]*[^#\s])", "".join(blocks("sh", "console")), re.M
)
# Ray's are in tests/system/test_ray.py. Blocks with a title are parts of a program, or never end.
SCRIPTS = [block for block in blocks("python") if "ray" not in block]


@pytest.fixture
def as_here(wc, tmp, serve):
    """Makes the places, and returns a function that puts them into a text."""
    for source in SOURCES:
        write_tree(tmp / source, FILES)
    for tool in write_tree(tmp / "bin", TOOLS).iterdir():
        tool.chmod(0o755)
    s3 = serve(S3, {f"llama/{name}": content for name, content in FILES.items()})
    wc.environment |= serve(Hub, FILES, serve(Web)).environment | s3.environment
    agent = wc.agent(tmp, "--cache", tmp / "cache")
    wc.environment["PATH"] = f"{tmp}/bin:{BUILD}:{wc.environment['PATH']}"
    wc.environment["PYTHONPATH"] = str(BUILD / "python")
    wc.program = "sh"
    places = {
        r"weightcast://gpu\d+": f"weightcast://127.0.0.1:{agent.port}{tmp}",
        r"(?<=[ \"])/(?=(ckpt|data|nvme|shared|tmp)\b)": f"{tmp}/",
        r"--via localhost": f"--via 127.0.0.1:{agent.port}",
        r"--hub 8090": "--hub 0",
        r"gpu\[[\d-]+\]": "127.0.0.[2-3]",
        r"hf://[\w-]+/[\w-]+": "hf://org/model",
        r"s3://\w+": "s3://bucket",
        r"-e 8G": "-e 1M -n 1",
        r"--bottleneck": "-e 1M --bottleneck",
        r"weightcast agent": "exec weightcast agent --listen 127.0.0.1:0",
    }

    def place(text):
        found = re.finditer("|".join(f"(?P<p{i}>{old})" for i, old in enumerate(places)), text)
        for match in reversed(list(found)):
            new = list(places.values())[int(match.lastgroup[1:])]
            text = text[: match.start()] + new + text[match.end() :]
        return text

    return place


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command(wc, tmp, as_here, command):
    (tmp / "nvme/models").mkdir()
    if "weightcast://" in command and command.endswith("/llama"):
        command = command.removesuffix("/llama") + "/copy"  # it is another node's
    member = wc.start("-c", as_here(command))
    if " agent " in command:
        wait_until(lambda: "serving" in member.err)
        member.process.terminate()
    member.ends(0)
    assert contents(tmp / "data/model") == FILES


@pytest.mark.skipif(not (BUILD / "python").exists(), reason="this build has no Python package")
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script(wc, tmp, as_here, script):
    (tmp / "script.py").write_text(
        f"import weightcast\nload_or_build_cache = list\n{as_here(script)}"
    )
    wc.run("-c", f"srun {sys.executable} {tmp}/script.py")


def test_every_link_leads_somewhere():
    assert len(COMMANDS) > 8
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text()
            headings = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", name).lower().replace(" ", "-") for name in headings]
            assert not anchor or anchor in anchors, (page.name, target, anchor)
