"""Pulling from a scripted S3, with credentials from scripted providers."""

import datetime
import itertools
import re
import urllib.parse

import pytest
from harness import MIB, all_end, contents, copies, noise, write_tree
from origins import S3, Reply, Web, json_reply, s3_error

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
        (SOURCE, {"model//escape": b"x"}, "absolute"),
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
