"""AWS Glue's schema registry, as far as AWS's serializer and colstream use it. It verifies signatures with botocore."""

import contextlib
import json
import re
import uuid

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import serve_http

REGION = "eu-west-1"
CREDENTIALS = Credentials("AKIDGLUE", "glue/secret+key", "glue/session+token")


class MockGlue:
    """`versions` has a response of GetSchemaVersion for each version. `errors` has exceptions for the next calls of an action."""

    def __init__(self):
        self.versions, self.errors, self.actions, self.url = [], {}, [], None

    @property
    def options(self):
        return {
            "framing": "glue",
            "glue.endpoint": self.url,
            "glue.region": REGION,
            "glue.accessKeyId": CREDENTIALS.access_key,
            "glue.secretAccessKey": CREDENTIALS.secret_key,
            "glue.sessionToken": CREDENTIALS.token,
        }

    def register(self, name, definition, data_format="AVRO"):
        arn = f"arn:aws:glue:{REGION}:123456789012:schema/default-registry/{name}"
        version = {
            "SchemaVersionId": str(uuid.uuid5(uuid.NAMESPACE_URL, arn + definition)),
            "SchemaArn": arn,
            "SchemaDefinition": definition,
            "DataFormat": data_format,
            "VersionNumber": len(self.list_versions({"SchemaArn": arn})) + 1,
            "Status": "AVAILABLE",
        }
        self.versions.append(version)
        return version

    def list_versions(self, schema_id):
        suffix = schema_id.get("SchemaArn") or f"/{schema_id['RegistryName']}/{schema_id['SchemaName']}"
        return [version for version in self.versions if version["SchemaArn"].endswith(suffix)]

    def find_signature_error(self, headers, body):
        names, signature = re.search(r"SignedHeaders=([^,]+), ?Signature=(\w+)", headers["Authorization"]).groups()
        request = AWSRequest("POST", self.url + "/", {name: headers[name] for name in names.split(";")}, body.encode())
        request.context["timestamp"] = headers["X-Amz-Date"]
        signer = SigV4Auth(CREDENTIALS, "glue", REGION)
        canonical = signer.canonical_request(request)
        is_valid = signer.signature(signer.string_to_sign(request, canonical), request) == signature
        has_body_hash = canonical.endswith(signer.payload(request))
        return None if is_valid and has_body_hash else f"The canonical string should have been '{canonical}'"

    def respond(self, _, headers, body):
        action, request = headers["X-Amz-Target"].removeprefix("AWSGlue."), json.loads(body)
        self.actions.append(action)
        if message := self.find_signature_error(headers, body):
            return 400, {"__type": "InvalidSignatureException", "message": message}
        if self.errors.get(action):
            return 400, {"__type": self.errors[action].pop(), "Message": "injected"}
        history = self.list_versions(request["SchemaId"]) if "SchemaId" in request else None
        if history == []:
            return 400, {"__type": "EntityNotFoundException", "Message": "Schema is not found."}
        match action:
            case "GetSchemaVersion":
                found = [other for other in self.versions if other["SchemaVersionId"] == request["SchemaVersionId"]]
            case "GetSchemaByDefinition":
                found = [other for other in history if other["SchemaDefinition"] == request["SchemaDefinition"]]
            case "CreateSchema":
                found = [self.register(request["SchemaName"], request["SchemaDefinition"], request["DataFormat"])]
            case "RegisterSchemaVersion":
                name = request["SchemaId"]["SchemaName"]
                found = [self.register(name, request["SchemaDefinition"], history[0]["DataFormat"])]
            case "ListSchemaVersions":
                # Newest first, with one version in a page.
                index = int(request.get("NextToken", 1))
                found = [{"Schemas": [history[-index]], "NextToken": str(index + 1) if index < len(history) else None}]
            case _:
                found = [{}]
        if not found:
            return 400, {"__type": "EntityNotFoundException", "Message": "Schema version is not found."}
        return 200, found[0]


@contextlib.contextmanager
def serve_glue():
    glue = MockGlue()
    with serve_http(glue.respond) as (glue.url, _):
        yield glue
