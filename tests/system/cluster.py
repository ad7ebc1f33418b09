"""Running members on a lab's hosts."""

from harness import MIB, noise, write_tree


def on(lab, host, before=""):
    """A `wrap` for Runner.start. `before` is shell code to run first, in the host's namespaces."""
    return lambda command: lab.on(host, ["sh", "-ec", f'{before}\nexec "$@"', "sh", *command])


def start_ranks(wc, lab, *arguments, before=None):
    place = ["--world-size", lab.size, "--coordinator", "n0", "--json"]
    return [
        wc.start(
            *arguments, *place, "--rank", host, wrap=on(lab, host, (before or {}).get(host, ""))
        )
        for host in range(lab.size)
    ]


def write_model(lab, size=2 * MIB):
    return write_tree(lab.disk(0) / "model", {"config.json": b"{}", "weights/a.bin": noise(size)})
