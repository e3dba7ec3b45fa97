"""A registry with the parts of Confluent's API that Apicurio does not have: contexts, rule sets and permanent deletion."""

import contextlib
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

from harness import serve_http
from kafka_support import avro, framed

NOT_FOUND = 404, {"error_code": 40401, "message": "not found"}


def split_subject(subject):
    """Returns the context, which is empty for the default one, and the unqualified name."""
    context, name = re.fullmatch(r"(?::(\.[^:]*):)?(.*)", subject).groups()
    return context or "", name


class MockRegistry:
    def __init__(self):
        self.versions, self.configs = [], {}

    def register(self, subject, schema, id=None, **members):
        """Returns a function from a value to its message."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        id = id or max((version["id"] for version in self.versions), default=0) + 1
        number = len(self.list_versions(subject)) + 1
        self.versions.append({"subject": subject, "version": number, "id": id, "schema": text, **members})
        return lambda value: framed(id, value if isinstance(value, bytes) else avro(schema, value))

    def list_versions(self, subject):
        return [version for version in self.versions if version["subject"] == subject]

    def search_contexts(self, subject):
        """An unqualified subject is searched in the default context, then in the others."""
        return self.list_versions(subject) + [
            version for version in self.versions if split_subject(version["subject"])[1] == subject
        ]

    def find_by_id(self, id, subject):
        context, name = split_subject(subject)
        candidates = self.search_contexts(subject)
        if not (context and name):
            candidates += [version for version in self.versions if split_subject(version["subject"])[0] == context]
        return [version for version in candidates if version["id"] == id]

    def handle_request(self, target, _, body):
        url = urlsplit(target)
        query_subject = parse_qs(url.query).get("subject", [""])[0]
        match [unquote(segment) for segment in url.path.split("/")[1:]]:
            case ["schemas", "ids", id]:
                found = self.find_by_id(int(id), query_subject)
            case ["schemas", "ids", id, "versions"]:
                return 200, self.find_by_id(int(id), query_subject)
            case ["subjects", subject]:
                found = [
                    version
                    for version in self.list_versions(subject)
                    if version["schema"] == json.loads(body)["schema"]
                ]
            case ["subjects", subject, "versions"] if body:
                self.register(subject, **json.loads(body))
                return 200, {"id": self.versions[-1]["id"]}
            case ["subjects", subject, "versions"]:
                numbers = [version["version"] for version in self.list_versions(subject)]
                found = [numbers] if numbers else []
            case ["subjects", subject, "versions", "latest"]:
                found = (self.list_versions(subject) or self.search_contexts(subject))[::-1]
            case ["subjects", subject, "versions", number]:
                found = [version for version in self.search_contexts(subject) if version["version"] == int(number)]
            case ["config"]:
                found = [self.configs.get(None, {})]
            case ["config", subject] if subject in self.configs:
                found = [self.configs[subject]]
            case _:
                found = []
        return (200, found[0]) if found else NOT_FOUND


@contextlib.contextmanager
def serve_registry():
    registry = MockRegistry()
    with serve_http(lambda *request: registry.handle_request(*request)) as (registry.url, registry.requests):
        registry.o = {"schema.registry.url": registry.url}
        yield registry
