"""The manual's reference, against the code."""

import re
import subprocess
import sys

from harness import CHECKOUT, PROGRAM

REFERENCE = CHECKOUT / "docs/reference"
WRITE_JSON = [
    "src/cli/bench_output.cc",
    "src/cli/cache.cc",
    "src/cli/json.h",
    "src/cli/json_report.cc",
    "src/engine/doctor.cc",
    "src/engine/pubsub/publisher_status.cc",
    "src/health/status_report.cc",
]
# They look like variables, and are none of the user's.
NOT_VARIABLES = {"ALONE_VARIABLE", "WAIT_BEFORE_GOING_ALONE", "LC_ALL", "TLS_AES_128_GCM_SHA256"}
NOT_VARIABLES |= {
    "DIRECT_STRIPED",
    "PARTIAL_PULL_ALLGATHER",
    "SINGLE_SOURCE_DIRECT",
    "TCP_FALLBACK",
}
READ_BY_LIBCURL = {"https_proxy", "http_proxy", "no_proxy"}


def code_of(paths):
    return "".join(re.sub(r"(?m)^\s*(//|#).*", "", path.read_text()) for path in paths)


def first_column(page):
    cells = re.findall(r"^\| (`.*?) \|", (REFERENCE / page).read_text(), re.M)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def test_the_generated_pages_are_current(tmp):
    script = CHECKOUT / "scripts/write_reference.py"
    subprocess.run([sys.executable, script, PROGRAM, tmp], check=True)
    pages = {page.name: page.read_text() for page in tmp.iterdir()}
    assert len(pages) == 3
    assert pages == {name: (REFERENCE / name).read_text() for name in pages}, "run `make docs`"


def test_the_environment_variables_are_those_that_the_code_names():
    patterns = ("src/**/*.cc", "src/**/*.h", "include/**/*.h", "python/**/*.py")
    paths = [path for pattern in patterns for path in CHECKOUT.glob(pattern)]
    code = code_of(path for path in paths if path.stem != "environment_help")
    named = set(re.findall(r'"([A-Z]+_\w*[A-Za-z0-9])"', code))
    named |= set(re.findall(r'(?:environment|variable|getenv)\("([A-Z]+)"', code))
    assert named - NOT_VARIABLES == first_column("environment.md") - READ_BY_LIBCURL


def test_the_json_keys_are_those_that_the_code_writes():
    code = code_of(CHECKOUT / path for path in WRITE_JSON)
    written = set(re.findall(r'(?:(?<!pair)\{|\[|facts\.emplace_back\()"([a-z_]+)"[],]', code))
    described = set(re.findall(r"`(\w+)`", (REFERENCE / "json.md").read_text()))
    assert len(written) > 100
    assert written - described == set()

    errors = (CHECKOUT / "include/weightcast/error.h").read_text()
    codes = set(re.findall(r"^  (\w+), +//", errors, re.M))
    known = set(re.findall(r'"(\w+)"', code)) | codes | {"code", "path", "cause", "remedy"}
    assert codes < first_column("json.md")
    assert {key.removesuffix("_detail") for key in first_column("json.md")} - known == set()
