"""Has an SGLang server load the version that `weightcast subscribe` has just written.

weightcast subscribe trainer /nvme/w -- python -m weightcast.sglang http://localhost:30000

If the server has a key, give it in SGLANG_API_KEY.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import urllib.error
import urllib.request

from weightcast._results import Error


def update_from_disk(url: str, path: str, version: str, timeout: float = 1800) -> None:
    """Returns once the server has loaded the folder. Raises Error if it has not."""
    route = url.rstrip("/") + "/update_weights_from_disk"
    body = json.dumps({"model_path": path, "weight_version": version}).encode()
    # It reads this node's disk, so no proxy is on the way.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        request = urllib.request.Request(route, body, {"Content-Type": "application/json"})
        if key := os.environ.get("SGLANG_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        opener.open(request, timeout=timeout).close()
    except urllib.error.HTTPError as refusal:
        cause = (
            f"{route} has answered {refusal.code}: {refusal.read(1000).decode(errors='replace')}"
        )
        raise Error("destination", cause, "see the server's log", path=path) from None
    except (OSError, ValueError) as error:
        remedy = "check that the server runs there, and write it like http://localhost:30000"
        raise Error("network", f"cannot reach {route}: {error}", remedy, path=path) from None


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m weightcast.sglang",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("urls", nargs="+", metavar="URL", help="of each server on this node")
    urls = parser.parse_args().urls
    if not {"WEIGHTCAST_PATH", "WEIGHTCAST_VERSION"} <= os.environ.keys():
        parser.error("it has to be run by 'weightcast subscribe', after '--'")
    failed = False
    for url in urls:
        try:
            update_from_disk(url, os.environ["WEIGHTCAST_PATH"], os.environ["WEIGHTCAST_VERSION"])
        except Error as error:
            print(f"weightcast: error: {error}", file=sys.stderr)
            failed = True
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
