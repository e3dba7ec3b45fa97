"""Amazon MSK's IAM authentication. A mock broker captures the signed request, and AWS's own signers reproduce it."""

import base64
import json
import os
import socketserver
import struct
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialProvider, Credentials
from harness import TlsRelay, run, run_failing
from test_manual import ROOT, find_code_blocks

METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 3, 17, 18, 36
UNSUPPORTED_SASL_MECHANISM, UNSUPPORTED_VERSION, SASL_AUTHENTICATION_FAILED = 33, 35, 58
REGION = "eu-west-1"
STATIC = Credentials("AKIDSTATIC", "static/secret+key")
TEMPORARY = Credentials("ASIATEMPORARYEXAMPLE", "temporary/secret+key", "session/token+with=symbols")
EXPIRY_TIME = "2999-01-01T00:00:00Z"


def encode_string(value):
    return struct.pack(">h", len(value)) + value.encode()


class MockBroker(socketserver.StreamRequestHandler):
    """Records SASL messages, and rejects one for each entry of `server.rejections`. It has no topics."""

    def handle(self):
        while prefix := self.rfile.read(4):
            frame = self.rfile.read(int.from_bytes(prefix))
            key, version, correlation_id, client_id_length = struct.unpack_from(">hhih", frame)
            response = self.build_response(key, version, frame[10 + client_id_length :])
            self.wfile.write(struct.pack(">ii", len(response) + 4, correlation_id) + response)

    def build_response(self, key, version, body):
        if key == API_VERSIONS:
            max_versions = {METADATA: 4, SASL_HANDSHAKE: 1, API_VERSIONS: 0, SASL_AUTHENTICATE: 0}
            entries = b"".join(struct.pack(">hhh", key, 0, maximum) for key, maximum in max_versions.items())
            return struct.pack(">hi", UNSUPPORTED_VERSION if version else 0, len(max_versions)) + entries
        if key == SASL_HANDSHAKE:
            code = 0 if body == encode_string(self.server.mechanism) else UNSUPPORTED_SASL_MECHANISM
            return struct.pack(">hi", code, 1) + encode_string(self.server.mechanism)
        if key == SASL_AUTHENTICATE:
            self.server.messages.append(body[4:].decode())
            reason = self.server.rejections.pop(0) if self.server.rejections else ""
            return struct.pack(">h", SASL_AUTHENTICATION_FAILED if reason else 0) + encode_string(reason) + bytes(4)
        host, port = self.server.server_address
        return struct.pack(">iii", 0, 1, 1) + encode_string(host) + struct.pack(">ihhii", port, -1, -1, 1, 0)


class MockAws(BaseHTTPRequestHandler):
    """STS and the instance metadata service, which both return `TEMPORARY`."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fields = {"AccessKeyId": TEMPORARY.access_key, "SecretAccessKey": TEMPORARY.secret_key}
        fields["Expiration"] = EXPIRY_TIME
        if self.command == "PUT":
            response = "metadata-token"
        elif self.path.endswith("/security-credentials/"):
            response = "role"
        elif self.path.endswith("/security-credentials/role"):
            response = json.dumps({"Code": "Success", "Token": TEMPORARY.token, **fields})
        else:
            url = f"http://{self.headers['Host']}{self.path}"
            self.server.sts_requests.append(AWSRequest(self.command, url, dict(self.headers), body))
            fields["SessionToken"] = TEMPORARY.token
            response = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            for tag in "Credentials", "AssumeRoleResult", "AssumeRoleResponse":
                response = f"<{tag}>{response}</{tag}>"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(response.encode())

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass


def serve(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def broker():
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), MockBroker)
    server.mechanism, server.messages, server.rejections = "AWS_MSK_IAM", [], []
    server.url = f"kafka://127.0.0.1:{server.server_address[1]}"
    yield from serve(server)


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    """Replaces the machine's AWS settings, so that every request of the credential chain reaches the mock."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockAws)
    server.sts_requests = []
    url = f"http://127.0.0.1:{server.server_port}"
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    environment = {
        "AWS_ACCESS_KEY_ID": STATIC.access_key,
        "AWS_SECRET_ACCESS_KEY": STATIC.secret_key,
        "AWS_REGION": REGION,
        "AWS_CONFIG_FILE": tmp_path / "config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
        "AWS_ENDPOINT_URL_STS": url,
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    yield from serve(server)


def make_options(settings="", mechanism="AWS_MSK_IAM"):
    package = "software.amazon.msk.auth.iam"
    options = {"kafka.security.protocol": "SASL_PLAINTEXT", "kafka.sasl.mechanism": mechanism}
    if mechanism == "OAUTHBEARER":
        module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
        options["kafka.sasl.login.callback.handler.class"] = f"{package}.IAMOAuthBearerLoginCallbackHandler"
    else:
        module = f"{package}.IAMLoginModule"
        options["kafka.sasl.client.callback.handler.class"] = f"{package}.IAMClientCallbackHandler"
    return options | {"kafka.sasl.jaas.config": f"{module} required {settings};"}


def freeze_time(timestamp):
    signing_time = datetime.strptime(timestamp, "%Y%m%dT%H%M%S%z")
    assert abs((datetime.now(UTC) - signing_time).total_seconds()) < 120
    return patch("botocore.auth.get_current_datetime", return_value=signing_time)


def check_payload(broker, credentials, settings="", region=REGION):
    run("topics", broker.url, o=make_options(settings))
    payload = json.loads(broker.messages[-1])
    request = AWSRequest("GET", "https://127.0.0.1/", params={"Action": "kafka-cluster:Connect"})
    with freeze_time(payload["x-amz-date"]):
        SigV4QueryAuth(credentials, "kafka-cluster", region, expires=900).add_auth(request)
    expected = {name.lower(): value for name, value in parse_qsl(urlsplit(request.url).query)}
    assert payload.pop("user-agent").startswith("colstream")
    assert payload == expected | {"version": "2020_10_22", "host": "127.0.0.1"}


def parse_token(token):
    assert "=" not in token
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    parameters = dict(parse_qsl(url.query))
    assert parameters.pop("User-Agent")
    return (url.scheme, url.netloc, url.path or "/"), parameters


@pytest.mark.parametrize("credentials", [STATIC, TEMPORARY], ids=["static", "temporary"])
def test_both_mechanisms_match_the_signers_of_aws(broker, monkeypatch, credentials):
    class Provider(CredentialProvider):
        def load(self):
            return credentials

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret_key)
    if credentials.token:
        monkeypatch.setenv("AWS_SESSION_TOKEN", credentials.token)
    check_payload(broker, credentials)

    broker.mechanism = "OAUTHBEARER"
    run("topics", broker.url, o=make_options(mechanism="OAUTHBEARER"))
    address, parameters = parse_token(broker.messages[-1].removeprefix("n,,\x01auth=Bearer ").removesuffix("\x01\x01"))
    with freeze_time(parameters["X-Amz-Date"]):
        expected_token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(REGION, Provider())
    assert (address, parameters) == parse_token(expected_token)


def test_a_profile_has_precedence_over_the_environment(broker, monkeypatch, tmp_path):
    (tmp_path / "credentials").write_text("[app]\naws_access_key_id = AKIDPROFILE\naws_secret_access_key = secret\n")
    (tmp_path / "config").write_text("[profile app]\nregion = ap-south-1\n")
    assert "cannot load AWS credentials" in run_failing("topics", broker.url, o=make_options('awsProfileName="other"'))
    monkeypatch.delenv("AWS_REGION")
    check_payload(broker, Credentials("AKIDPROFILE", "secret"), 'awsProfileName="app"', "ap-south-1")
    assert "set the variable AWS_REGION" in run_failing("topics", broker.url, o=make_options(), status=2)


def test_a_role_is_assumed(broker, aws):
    role_arn = "arn:aws:iam::123456789012:role/reader"
    settings = f'awsRoleArn="{role_arn}" awsRoleSessionName="job" awsRoleExternalId="id1" awsStsRegion="us-east-2"'
    check_payload(broker, TEMPORARY, settings)
    request = aws.sts_requests[0]
    parameters = dict(parse_qsl(urlsplit(request.url).query or request.data.decode()))
    assert parameters.items() >= {"RoleArn": role_arn, "RoleSessionName": "job", "ExternalId": "id1"}.items()
    authorization = request.headers["Authorization"]
    signed_names = authorization.split("SignedHeaders=")[1].split(",")[0].split(";")
    headers = {name: request.headers[name] for name in signed_names}
    expected = AWSRequest(request.method, request.url, headers, request.data)
    with freeze_time(headers["x-amz-date"]):
        SigV4Auth(STATIC, "sts", "us-east-2").add_auth(expected)
    assert authorization == expected.headers["Authorization"]


def test_the_chain_ends_with_the_instance_role(broker, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "authentication failed: cannot load AWS credentials" in run_failing("topics", broker.url, o=make_options())
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    check_payload(broker, TEMPORARY)


def test_a_rate_limit_is_retried_and_a_denial_is_not(broker):
    broker.rejections = ["[6f1c]: Too many connects", "[6f1d]: Access denied"]
    assert "authentication failed: [6f1d]: Access denied" in run_failing("topics", broker.url, o=make_options())
    assert len(broker.messages) == 2
    error = run_failing("topics", broker.url, o=make_options(mechanism="OAUTHBEARER"))
    assert "set `kafka.sasl.mechanism` to one of: AWS_MSK_IAM" in error


def test_the_manuals_login_file(broker, tls, tmp_path, monkeypatch):
    _, properties, _ = find_code_blocks((ROOT / "docs/logins.md").read_text(), "properties")
    (tmp_path / "client.properties").write_text(properties)
    monkeypatch.setenv("SSL_CERT_FILE", str(tls / "ca.pem"))
    with TlsRelay(tls, broker.server_address[1]) as relay:
        run("topics", f"kafka://{relay.address}", "--options", tmp_path / "client.properties")
    assert json.loads(broker.messages[0])["x-amz-credential"].startswith(f"{STATIC.access_key}/")
