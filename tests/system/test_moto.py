"""S3's roles and regions, against moto and with the real AWS CLI.

moto runs as an HTTPS proxy, so the addresses are AWS's own. It checks signatures and IAM policies.
All of it is inside a lab's host, which has no way out.
"""

import json
import re
import subprocess

import pytest
from cluster import needs, on
from clusters import conda_programs, python_with
from harness import MIB, contents, noise, write_tree
from lab import Lab

pytestmark = needs("aws")

FILES = {"config.json": b"{}", "sub/weights.bin": noise(3 * MIB + 1)}
REGIONS = ["us-east-1", "eu-west-1", "cn-north-1"]
ACCOUNT = "123456789012"
READER = f"arn:aws:iam::{ACCOUNT}:role/reader"
# Makes a bucket in each region, a role that may read them, and a user who may only take that role.
# Each line of its input is then the number of further requests that moto leaves unchecked.
SERVER = """
import sys
answers, sys.stdout = sys.stdout, sys.stderr  # where moto logs

import boto3, json, moto.proxy, pathlib, threading
from http.server import ThreadingHTTPServer
from moto.core.authorization import ActionAuthenticatorMixin

proxy = ThreadingHTTPServer(("127.0.0.1", 5005), moto.proxy.ProxyRequestHandler)
threading.Thread(target=proxy.serve_forever, daemon=True).start()

def policy(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})

folder, account, *regions = sys.argv[1:]
for region in regions:
    s3 = boto3.client("s3", region)
    place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=f"models-{region}", **({} if region == "us-east-1" else place))
    for path in filter(pathlib.Path.is_file, pathlib.Path(folder).rglob("*")):
        key = f"llama/{path.relative_to(folder)}"
        s3.put_object(Bucket=f"models-{region}", Key=key, Body=path.read_bytes())

iam = boto3.client("iam", "us-east-1")
iam.create_user(UserName="user")
may_switch = policy(Action="sts:AssumeRole", Resource="*")
iam.put_user_policy(UserName="user", PolicyName="switch", PolicyDocument=may_switch)
trust = policy(Action="sts:AssumeRole", Principal={"AWS": f"arn:aws:iam::{account}:user/user"})
iam.create_role(RoleName="reader", AssumeRolePolicyDocument=trust)
may_read = policy(Action=["s3:Get*", "s3:List*", "s3:Head*"], Resource="*")
iam.put_role_policy(RoleName="reader", PolicyName="read", PolicyDocument=may_read)
keys = iam.create_access_key(UserName="user")["AccessKey"]
print(json.dumps(keys, default=str), file=answers, flush=True)
for line in sys.stdin:
    moto.settings.INITIAL_NO_AUTH_ACTION_COUNT = float(line)
    ActionAuthenticatorMixin.request_count = 0
    print(file=answers, flush=True)
"""


class Moto:
    def __init__(self, lab):
        self.lab = lab
        python = python_with("moto-tools", ["moto[proxy]>=5.1,<6"])
        (authority,) = python.parents[1].glob("lib/*/site-packages/moto/moto_proxy/ca.crt")
        self.environment = {
            "https_proxy": "http://127.0.0.1:5005",
            "AWS_CA_BUNDLE": str(authority),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PATH": f"{conda_programs('awscli', ['awscli=2'])}:/usr/sbin:/usr/bin:/bin",
        }
        anyone = {"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "any"}
        arguments = [write_tree(lab.root / "model", FILES), ACCOUNT, *REGIONS]
        self._log = lab.root / "moto.log"
        with self._log.open("w") as log:
            self.server = subprocess.Popen(
                lab.on(0, [python, "-c", SERVER, *arguments]),
                env=self.environment | anyone | {"TEST_PROXY_MODE": "true"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.user = json.loads(self.server.stdout.readline() or pytest.fail(self._log.read_text()))

    def check_access(self, after):
        print(after, file=self.server.stdin, flush=True)
        self.server.stdout.readline()

    def hosts_asked(self):
        return re.findall(r"https://([\w.-]+)", self._log.read_text())


@pytest.fixture(scope="module")
def moto():
    with Lab(1) as lab:
        moto = Moto(lab)
        with moto.server:
            yield moto


@pytest.fixture
def pull(wc, tmp, moto):
    """Starts one. `pull.hosts()` are the hosts that have been asked in this test."""
    config = f"""
[profile user]
aws_access_key_id = {moto.user["AccessKeyId"]}
aws_secret_access_key = {moto.user["SecretAccessKey"]}
[profile reader]
role_arn = {READER}
source_profile = user
region = eu-west-1
[profile helper]
credential_process = aws configure export-credentials --profile reader
[profile stranger]
role_arn = arn:aws:iam::{ACCOUNT}:role/reader
source_profile = wrong
[profile wrong]
aws_access_key_id = {moto.user["AccessKeyId"]}
aws_secret_access_key = not-the-secret
"""
    write_tree(wc.scratch / "home", {".aws/config": config.encode()})
    moto.check_access(after=0)
    earlier = len(moto.hosts_asked())

    def start(region="eu-west-1", **variables):
        source, env = f"s3://models-{region}/llama", moto.environment | variables
        return wc.start("pull", source, tmp / "llama", wrap=on(moto.lab, 0), env=env)

    start.hosts = lambda: set(moto.hosts_asked()[earlier:])
    return start


@pytest.mark.parametrize("profile", ["reader", "helper"])
def test_a_role_may_read_what_its_user_may_not(tmp, pull, profile):
    pull(AWS_PROFILE="user").ends(1, "access is denied with these credentials")
    pull(AWS_PROFILE=profile).ends(0)
    assert contents(tmp / "llama") == FILES


def test_a_role_that_cannot_be_taken_is_explained(pull):
    refused = pull(AWS_PROFILE="stranger").ends(
        1, "'stranger' uses role_arn", "SignatureDoesNotMatch"
    )
    assert "not-the-secret" not in refused.err


def test_a_web_identity_is_exchanged_in_its_region(tmp, moto, pull):
    (tmp / "identity").write_text("a-token\n")
    moto.check_access(after=1)  # AWS wants no signature on that one, and moto does
    identity = {"AWS_ROLE_ARN": READER, "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp / "identity")}
    pull(AWS_REGION="eu-west-1", **identity).ends(0)
    assert contents(tmp / "llama") == FILES
    assert "sts.eu-west-1.amazonaws.com" in pull.hosts()


@pytest.mark.parametrize(
    ("region", "variables", "host"),
    [
        ("us-east-1", {}, "s3.us-east-1.amazonaws.com"),
        ("eu-west-1", {}, "s3.eu-west-1.amazonaws.com"),
        ("cn-north-1", {}, "s3.cn-north-1.amazonaws.com.cn"),
        (
            "eu-west-1",
            {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
            "s3.dualstack.eu-west-1.amazonaws.com",
        ),
        ("us-east-1", {"AWS_USE_FIPS_ENDPOINT": "true"}, "s3-fips.us-east-1.amazonaws.com"),
    ],
)
def test_each_region_is_asked_at_its_own_address(tmp, moto, pull, region, variables, host):
    keys = {"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "any"}
    moto.check_access(after="inf")  # the role exists only in the main partition
    pull(region, AWS_REGION=region, **keys, **variables).ends(0)
    assert contents(tmp / "llama") == FILES
    assert pull.hosts() == {f"models-{region}.{host}"}
