"""Pulls from a real nginx and a real S3 gateway. The origin is on a lab's last host."""

import os
import subprocess

import pytest
from cluster import needs, on, start_ranks
from harness import MIB, all_end, contents, noise, staged_bytes, wait_until, write_tree
from servers import SeaweedS3, start_nginx

WEIGHTS = {"weights.bin": noise(24 * MIB + 5)}


def lab_with_nginx(make_lab, members, mbit=None, settings=""):
    lab = make_lab(members + 1, mbit)
    write_tree(lab.disk(members) / "www", WEIGHTS)
    start_nginx(lab, members, settings=settings)
    return lab


def start_pull(wc, lab, *flags):
    source = f"http://{lab.names[-1]}/weights.bin"
    return start_ranks(wc, lab, "pull", source, "/mnt/model", *flags, members=lab.size - 1)


def have(lab, hosts, files):
    return all(contents(lab.disk(host) / "model") == files for host in hosts)


@pytest.mark.parametrize("settings", ["", "max_ranges 0;", "etag off;", "gzip on; gzip_types *;"])
def test_nginx_is_read_once(wc, make_lab, settings):
    lab = lab_with_nginx(make_lab, 4, mbit=400, settings=settings)
    all_end(start_pull(wc, lab))
    assert have(lab, range(4), WEIGHTS)
    assert lab.sent(4) < 1.2 * len(WEIGHTS["weights.bin"])


def test_a_limit_on_connections_is_lived_with(wc, make_lab):
    zone = "limit_conn_zone $binary_remote_addr zone=callers:1m;"
    lab = lab_with_nginx(make_lab, 2, mbit=400, settings=f"{zone} limit_conn callers 2;")
    all_end(start_pull(wc, lab))
    assert have(lab, range(2), WEIGHTS)


def test_a_file_replaced_under_nginx_is_never_mixed(wc, make_lab):
    lab = lab_with_nginx(make_lab, 2, mbit=20)
    members = start_pull(wc, lab)
    wait_until(lambda: staged_bytes(lab.disk(0)))
    newer = write_tree(lab.disk(2), {"newer": noise(len(WEIGHTS["weights.bin"]), 1)}) / "newer"
    os.utime(newer, (1, 1))
    newer.replace(lab.disk(2) / "www/weights.bin")
    all_end(members, 1, "changed")
    assert not any((lab.disk(host) / "model").exists() for host in range(2))


def test_a_login_node_fetches_for_hosts_with_no_route_and_keeps_no_copy(wc, make_lab):
    lab = lab_with_nginx(make_lab, 3)
    for host in (1, 2):
        lab.ip(host, f"route add unreachable {lab.address(3)}")
    flags = ["--hosts", "n[1-2]", "--rsh", lab.remote_shell()]
    wc.run("pull", "http://n3/weights.bin", "/mnt/model", *flags, wrap=on(lab, 0))
    assert have(lab, [1, 2], WEIGHTS)
    assert list(lab.disk(0).iterdir()) == []
    assert lab.sent(3) < 1.2 * len(WEIGHTS["weights.bin"])


def test_https_needs_a_certificate_that_is_trusted(wc, make_lab):
    lab = make_lab(2)
    key, certificate = lab.root / "key.pem", lab.root / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=n1 -addext subjectAltName=DNS:n1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    write_tree(lab.disk(1) / "www", WEIGHTS)
    tls = f"listen 443 ssl; ssl_certificate {certificate}; ssl_certificate_key {key};"
    start_nginx(lab, 1, settings=f"server {{ {tls} root /mnt/www; }}")
    command = ["pull", "https://n1/weights.bin", "/mnt/model"]
    wc.start(*command, wrap=on(lab, 0)).ends(1, "https://n1", "SSL_CERT_FILE")
    wc.run(*command, wrap=on(lab, 0), env={"SSL_CERT_FILE": str(certificate)})
    assert have(lab, [0], WEIGHTS)


@needs("weed", "rclone")
def test_signed_requests_to_seaweedfs(wc, make_lab):
    lab = make_lab(4)
    odd = {"a b+c%20d.json": b"{}", "größe/模型 (1)&=?#~*'.bin": noise(MIB), "empty": b""}
    # More than one page of a listing holds.
    files = WEIGHTS | odd | {f"many/{number}": noise(9, number) for number in range(1010)}
    s3 = SeaweedS3(lab, 3)
    s3.upload(0, write_tree(lab.root / "model", files), "models/a model")
    s3.upload(0, write_tree(lab.root / "other", {"other": b"x"}), "models/a model-v2")

    def pull(source, destination, **variables):
        env = s3.environment | variables
        return start_ranks(wc, lab, "pull", source, destination, members=3, env=env)

    root = all_end(pull("s3://models/a model", "/mnt/model"))
    assert have(lab, range(3), files)
    assert sum(root.column("bytes_fetched")) < 1.2 * root.report["bytes"]
    assert all_end(pull("s3://models/a model/", "/mnt/model")).column("bytes_fetched") == [0] * 3

    all_end(pull("s3://models/a model/weights.bin", "/mnt/one"))
    assert contents(lab.disk(2) / "one") == WEIGHTS

    wrong = pull("s3://models/a model", "/mnt/none", AWS_SECRET_ACCESS_KEY="not-the-secret")
    assert "not-the-secret" not in all_end(wrong, 1, "access is denied with these").err
    all_end(pull("s3://models/a model", "/mnt/none", AWS_ACCESS_KEY_ID=None), 1, "no credentials")
    all_end(pull("s3://models/a mod", "/mnt/none"), 1, "there is no object under this prefix")
    all_end(pull("s3://nothing/a model", "/mnt/none"), 1, "there is no such bucket")
    assert not any((lab.disk(host) / "none").exists() for host in range(3))
