"""Our pipeline, from host memory to host memory, against a bare loop of ncclBroadcast."""

import json

from harness import BUILD


def check_against_a_bare_loop(rig):
    rig.wc.program = BUILD / "weightcast_yardsticks"
    ranks = rig.wc.start("nccl", rig.ranks, rig.settings["speed_size"])
    assert ranks.process.wait() == 0  # on a slow network, it may need more than ends() allows
    timed = json.loads(ranks.out)
    share = timed["bare_seconds"] / timed["our_seconds"]
    rig.figures |= {
        "ranks": timed["ranks"],
        "bytes": timed["bytes"],
        "bare_loop_gb_per_s": round(timed["bytes"] / timed["bare_seconds"] / 1e9, 4),
        "weightcast_gb_per_s": round(timed["bytes"] / timed["our_seconds"] / 1e9, 4),
        "share": round(share, 3),
        "target": rig.settings["speed_target"],
    }
    assert share >= rig.settings["speed_target"], f"it reached {share:.0%} of the bare loop's rate"
