"""Pulling from a scripted S3, with credentials from scripted providers."""

import datetime
import gzip
import hashlib
import itertools
import json
import os
import re
import urllib.parse

import pytest
from harness import MIB, all_end, contents, copies, noise, write_tree
from origins import S3, Reply, Web, etag, json_reply, s3_error

FILES = {"a b+c%41.bin": noise(2 * MIB), "é/日本語.json": b"{}", "deep/er/empty": b"", "z": b"z"}
KEYS = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": "s3cret"}
SOURCE = "s3://bucket/model"


@pytest.fixture
def s3(wc, serve):
    others = {"model/": b"", "model/marked/": b"", "model/deep": b"", "model-v2/other": b"no"}
    s3 = serve(S3, {f"model/{name}": content for name, content in FILES.items()} | others)
    wc.environment.update(s3.environment)
    return s3


def signers(s3):
    """(key, region) of each signed request."""
    texts = (request.headers.get("authorization", "") for request in s3.requests())
    return [
        found.groups() for text in texts if (found := re.search(r"=(\w+)/\d+/([^/]+)/s3", text))
    ]


@pytest.mark.parametrize("source", [SOURCE, SOURCE + "/"])
def test_a_public_prefix_arrives_page_by_page(wc, tmp, s3, source):
    all_end(wc.pull([source], copies(tmp, 2)))
    assert [contents(copy) for copy in copies(tmp, 2)] == [FILES] * 2
    assert (tmp / "n1/dst/marked").is_dir()
    assert (tmp / "n1/dst/z").stat().st_mtime == 1714979289
    assert not signers(s3)
    assert not s3.requests("empty")


def test_one_object_needs_no_right_to_list(wc, tmp, s3):
    s3.script = lambda request, reply: request.path == "/bucket" and s3_error(403, "AccessDenied")
    wc.run("pull", f"{SOURCE}/z", tmp / "dst")
    assert contents(tmp / "dst") == {"z": b"z"}


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(301, headers={"x-amz-bucket-region": "eu-west-3"}),
        s3_error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>"),
    ],
)
def test_a_wrong_region_is_put_right(wc, tmp, s3, refusal):
    s3.script = (
        lambda request, reply: "eu-west-3" not in request.headers["authorization"] and refusal
    )
    all_end(wc.pull([SOURCE], copies(tmp, 2), env=KEYS))
    assert contents(tmp / "n2/dst") == FILES


def test_a_profile_gives_keys_and_region(wc, tmp, s3):
    credentials = "[default]\naws_access_key_id=NO\n[work]\r\n"
    credentials += "aws_access_key_id = WORK\r\naws_secret_access_key=x"
    config = "[profile work]\nregion = ap-south-1\ns3 =\n  region = nested\n"
    write_tree(
        wc.scratch / "home/.aws", {"credentials": credentials.encode(), "config": config.encode()}
    )
    wc.run("pull", SOURCE, tmp / "dst", env={"AWS_PROFILE": "work"})
    assert set(signers(s3)) == {("WORK", "ap-south-1")}
    wc.start("pull", SOURCE, tmp / "dst", env={"AWS_PROFILE": "absent"}).ends(1, "no AWS profile")


class Provider(Web):
    """STS, a container's agent and the instance metadata service. Each answer has new keys."""

    def __init__(self, seconds):
        super().__init__()
        self._numbers = itertools.count()
        self._life = datetime.timedelta(seconds=seconds)

    def answer(self, request):
        if request.method == "PUT":
            return Reply(body=b"proof")
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        proofs = [
            request.headers.get(name) for name in ("authorization", "x-aws-ec2-metadata-token")
        ]
        if "proof" not in [form.get("WebIdentityToken"), *proofs]:
            return Reply(403)
        if request.path.endswith("/security-credentials/"):
            return Reply(body=b"role")
        number = next(self._numbers)
        expiry = datetime.datetime.now(datetime.timezone.utc) + self._life
        keys = {
            "AccessKeyId": f"KEY{number}",
            "SecretAccessKey": "s3cret",
            "Expiration": expiry.isoformat(),
        }
        if not form:
            return json_reply(keys | {"Token": f"token{number}"})
        fields = keys | {"SessionToken": f"token{number}"}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for outer in ("Credentials", "AssumeRoleWithWebIdentityResult", "Response"):
            text = f"<{outer}>{text}</{outer}>"
        return Reply(body=text.encode())

    def environment(self, kind, token_file):
        token_file.write_text("proof\n")
        return {
            "web identity": {
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file),
                "AWS_ROLE_ARN": "arn:role",
                "AWS_ENDPOINT_URL_STS": self.url,
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/keys",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token_file),
            },
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
                "AWS_EC2_METADATA_DISABLED": None,
            },
        }[kind]


@pytest.mark.parametrize("kind", ["web identity", "container", "instance"])
def test_a_roles_keys_are_renewed_when_s3_calls_them_expired(wc, tmp, s3, serve, kind):
    def expire(request, reply):
        stale = request.headers["x-amz-security-token"] == "token0" and request.path != "/bucket"
        return stale and s3_error(400, "ExpiredToken")

    s3.script = expire
    wc.run("pull", SOURCE, tmp / "dst", env=serve(Provider, 3600).environment(kind, tmp / "token"))
    assert contents(tmp / "dst") == FILES
    assert {key for key, _ in signers(s3)} == {"KEY0", "KEY1"}


def test_keys_are_renewed_before_they_expire(wc, tmp, s3, serve):
    variables = serve(Provider, 2).environment("container", tmp / "token")
    wc.run("pull", SOURCE, tmp / "dst", "--limit-rate", "1M", "--buffers", 1, env=variables)
    assert len(set(signers(s3))) > 1


def test_a_provider_that_refuses_is_named(wc, tmp, s3, serve):
    variables = serve(Provider, 3600).environment("web identity", tmp / "token")
    (tmp / "token").write_text("forged")
    member = wc.start("pull", SOURCE, tmp / "dst", env=variables).ends(
        1, "STS gives no credentials"
    )
    assert "forged" not in member.err


@pytest.mark.parametrize(
    ("source", "keys", "phrase"),
    [
        ("s3://bucket/mod", {}, "no object under this prefix"),
        ("s3://bucket/model/marked", {}, "no object under this prefix"),
        ("s3://absent/model", {}, "no such bucket"),
        (SOURCE, {"model/../escape": b"x"}, "'..'"),
        (SOURCE, {"model/z/inside": b"x"}, "both a file and a folder"),
    ],
)
def test_a_listing_that_gives_no_tree_is_explained(wc, tmp, s3, source, keys, phrase):
    s3.files.update(keys)
    wc.start("pull", source, tmp / "deep/dst").ends(1, source, phrase)
    assert not (tmp / "deep").exists()


def test_wrong_credentials_are_explained_and_never_shown(wc, tmp, s3):
    echo = "<Message>s3cret t0ken</Message><StringToSign>t0ken</StringToSign>"
    s3.script = lambda request, reply: s3_error(403, "SignatureDoesNotMatch", echo)
    members = wc.pull([SOURCE], copies(tmp, 2), "-v", env=KEYS | {"AWS_SESSION_TOKEN": "t0ken"})
    all_end(members, 1, "denied with these credentials", "SignatureDoesNotMatch")
    assert not re.search("s3cret|t0ken", "".join(member.out + member.err for member in members))


def configure(wc, config):
    del wc.environment["AWS_ENDPOINT_URL"]
    write_tree(wc.scratch / "home/.aws", {"config": config.encode()})


def test_the_bucket_goes_into_the_host_name_if_the_profile_says_so(wc, tmp, s3):
    def by_host(request, reply):
        if request.headers["host"] != "bucket.store.test":
            return s3_error(403, "PathStyleDomainForbidden")
        request.path = "/bucket" + request.path.removesuffix("/")
        return s3.answer(request)

    s3.script = by_host
    env = {"http_proxy": s3.url, "AWS_ENDPOINT_URL": "http://store.test"}
    wc.start("pull", SOURCE, tmp / "dst", env=env).ends(1, "addressing_style virtual")
    configure(wc, "[default]\ns3 =\n    addressing_style = virtual\n")
    wc.run("pull", SOURCE, tmp / "dst", env=env)
    assert contents(tmp / "dst") == FILES


def test_the_endpoint_of_the_service_comes_before_the_profiles(wc, tmp, s3, serve):
    other = serve(Web)
    configure(
        wc,
        f"; mine\r\n[profile 'my work']\r\nservices: own\r\n# endpoint_url = x\r\n"
        f"endpoint_url = {other.url}\r\n"
        f"[services  own]\r\nsts =\r\n\tendpoint_url = {other.url}\r\n"
        f"s3 =\r\n\tendpoint_url = {s3.url}\r\n[profile broken]\nservices = absent\n",
    )
    env = {"https_proxy": other.url}
    wc.run("pull", SOURCE, tmp / "dst", env=env | {"AWS_DEFAULT_PROFILE": "my work"})
    assert contents(tmp / "dst") == FILES
    wc.start("pull", SOURCE, tmp / "x", env=env | {"AWS_PROFILE": "broken"}).ends(
        1, "[services absent]"
    )
    assert not other.log


@pytest.mark.parametrize(
    "flag", ["--request-payer", "--request-payer requester", "--request-payer=requester"]
)
def test_a_bucket_whose_requester_pays(wc, tmp, s3, flag):
    def charge(request, reply):
        signed = "x-amz-request-payer" in request.headers["authorization"]
        pays = signed and request.headers["x-amz-request-payer"] == "requester"
        return not pays and s3_error(403, "AccessDenied")

    s3.script = charge
    wc.start("pull", SOURCE, tmp / "dst", env=KEYS).ends(1, "--request-payer")
    wc.run("pull", SOURCE, *flag.split(), tmp / "dst", env=KEYS)
    assert contents(tmp / "dst") == FILES


@pytest.mark.parametrize("refuses_the_new", [False, True])
def test_a_store_with_only_the_old_listing(wc, tmp, s3, refuses_the_new):
    def old(request, reply):
        if refuses_the_new and "list-type" in request.query:
            return s3_error(501, "NotImplemented")
        if request.path == "/bucket":
            reply.body = re.sub(
                b"<NextContinuationToken>.*</NextContinuationToken>", b"", reply.body
            )
        return reply

    s3.script = old
    wc.run("pull", SOURCE, tmp / "dst")
    assert contents(tmp / "dst") == FILES


def test_odd_keys_arrive_unless_two_would_be_one_file(wc, tmp, s3):
    s3.files = {"model//top": b"1", "model/a//b": b"2", "model/./c/./d": b"3", "model//": b""}
    wc.run("pull", SOURCE, tmp / "dst")
    assert contents(tmp / "dst") == {"top": b"1", "a/b": b"2", "c/d": b"3"}
    s3.files |= {"model/a/b": b"4", "model/../up": b"5"}
    wc.start("pull", SOURCE, tmp / "x", "--exclude", "up").ends(1, "'a//b' and 'a/b'", "--exclude")
    wc.run("pull", SOURCE, tmp / "x", "--exclude", "up", "--exclude", "a/b")
    assert contents(tmp / "x") == {"top": b"1", "c/d": b"3"}


def test_an_object_that_the_store_would_unpack_arrives_as_it_is_stored(wc, tmp, s3):
    text = noise(MIB).hex().encode()
    packed = s3.files["model/z"] = gzip.compress(text)

    def unpack(request, reply):
        if request.path.endswith("/z") and request.headers["accept-encoding"] != "gzip":
            return Reply(200, text, {"ETag": "W/" + etag(packed)}, chunked=True)
        assert "accept-encoding" not in request.headers["authorization"]
        return reply

    s3.script = unpack
    wc.run("pull", SOURCE, tmp / "dst", env=KEYS)
    assert contents(tmp / "dst") == FILES | {"z": packed}


@pytest.mark.parametrize("source", [SOURCE, f"{SOURCE}/z"])
def test_an_archived_object_is_named_as_that(wc, tmp, s3, source):
    archived = s3_error(403, "InvalidObjectState")
    s3.script = lambda request, reply: request.path.endswith("/z") and archived
    wc.start("pull", source, tmp / "dst", env=KEYS).ends(1, "model/z", "archived", "restore")


@pytest.mark.parametrize("part", [None, 5 * MIB, 3 * MIB])
def test_a_new_pod_proves_its_volume_by_the_etags(wc, tmp, s3, monkeypatch, part):
    def in_parts(content):
        parts = [hashlib.md5(content[i : i + part]).digest() for i in range(0, len(content), part)]
        return f'"{hashlib.md5(b"".join(parts)).hexdigest()}-{len(parts)}"'

    s3.files = {"model/weights": noise(5 * MIB + 1), "model/small": b"x"}
    tags = {content: (in_parts if part else etag)(content) for content in s3.files.values()}
    monkeypatch.setattr("origins.etag", tags.get)

    def pod(name):
        member = wc.run("pull", SOURCE, tmp / "dst", "--json", env={"HOME": str(tmp / name)})
        assert (tmp / "dst/weights").read_bytes() == s3.files["model/weights"]
        return member.column("bytes_fetched")[0]

    assert (pod("first"), pod("second")) == (5 * MIB + 2, 0)
    before = (tmp / "dst/weights").stat()
    (tmp / "dst/weights").write_bytes(noise(5 * MIB + 1, 1))
    os.utime(tmp / "dst/weights", ns=(0, before.st_mtime_ns))
    assert pod("third") == 5 * MIB + 1


@pytest.mark.parametrize(
    "setting", ["role_arn = a\naws_access_key_id = NO", "sso_session = a", "credential_process = a"]
)
def test_other_kinds_of_profile_go_through_the_aws_command(wc, tmp, s3, setting):
    write_tree(wc.scratch / "home/.aws", {"config": f"[profile work]\n{setting}\n".encode()})
    aws = write_tree(tmp / "bin", {}) / "aws"
    env = {"AWS_PROFILE": "work", "PATH": str(aws.parent)}

    def pull(script):
        aws.write_text(f"#!/bin/sh\n{script}\n")
        aws.chmod(0o755)
        return wc.start("pull", SOURCE, tmp / "dst", env=env)

    wc.start("pull", SOURCE, tmp / "dst", env=env).ends(1, setting.split()[0], "install")
    pull("echo Token has expired >&2; exit 255").ends(1, "Token has expired", "aws sso login")
    keys = {"AccessKeyId": "ROLE", "SecretAccessKey": "s3cret", "SessionToken": "t" * 2000}
    keys["Expiration"] = "2099-01-01T00:00:00+00:00"
    record = f'echo "$AWS_PROFILE $*" >> {tmp}/calls; echo a warning >&2'
    pull(f"{record}; echo '{json.dumps(keys)}'").ends(0)
    assert (tmp / "calls").read_text() == "work configure export-credentials\n"
    assert set(signers(s3)) == {("ROLE", "us-east-1")}
    assert s3.requests()[-1].headers["x-amz-security-token"] == keys["SessionToken"]


def test_a_refusal_in_the_middle_of_a_listing_is_an_error(wc, tmp, s3):
    refusal = s3_error(400, "InvalidArgument")
    s3.script = lambda request, reply: "continuation-token" in request.query and refusal
    wc.start("pull", SOURCE, tmp / "dst").ends(1, "InvalidArgument")
