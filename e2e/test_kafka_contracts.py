"""Data contract rules, contexts and deletions in a registry, and what a rejected write leaves in it."""

import json

import pytest
from harness import create_record_schema, follow_rows, get_column, read, run, run_failing, write
from kafka_support import framed
from mock_registry import serve_registry

PERSON = create_record_schema([("ssn", "string")])
PRICE, CENTS = (
    create_record_schema([("price", "long")]),
    create_record_schema([("price", "long"), ("unit", "string", "cent")]),
)
ENCRYPT = {"name": "encryptPII", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}
TO_CENTS = {"name": "toCents", "kind": "TRANSFORM", "mode": "UPGRADE", "type": "JSONATA", "expr": "price*100"}
SCHEMAS = {
    "AVRO": json.dumps(PERSON),
    "JSON": '{"type":"object","properties":{"ssn":{"type":"string"}}}',
    "PROTOBUF": 'syntax = "proto3"; message R { string ssn = 1; }',
}


@pytest.fixture
def mock():
    with serve_registry() as registry:
        yield registry


def check_rejected_until_ignored(kafka, mock, topic, rows, **options):
    versions = list(mock.versions)
    error = write(rows, kafka.url, "--topic", kafka.create(topic), o=mock.o, status=1, **options)
    assert "rule `encryptPII`" in error
    assert "`ignoreRules=encryptPII`" in error
    assert mock.versions == versions
    write(rows, kafka.url, "--topic", topic, o=mock.o, ignoreRules="other, encryptPII", **options)
    assert len(kafka.receive(topic)) == 1


@pytest.mark.parametrize(
    ("side", "schema_type", "rule_set"),
    [
        ("value", "AVRO", {"domainRules": [ENCRYPT]}),
        ("value", "JSON", {"encodingRules": [ENCRYPT | {"type": "ENCRYPT_PAYLOAD"}]}),
        ("key", "PROTOBUF", {"domainRules": [ENCRYPT | {"kind": "CONDITION", "mode": "WRITE", "type": "CEL"}]}),
    ],
)
def test_a_write_under_a_rule_is_rejected(kafka, mock, name, side, schema_type, rule_set):
    mock.register(f"{name}-{side}", SCHEMAS[schema_type], schemaType=schema_type, ruleSet=rule_set)
    check_rejected_until_ignored(kafka, mock, name, {"value": ["text"]} | {side: [{"ssn": "123"}]})


@pytest.mark.parametrize("source", ["latest", "evolved", "subject default", "global override"])
def test_a_new_version_would_inherit_a_rule(kafka, mock, name, source):
    rule_set, options = {"domainRules": [ENCRYPT]}, {}
    if source == "subject default":
        mock.configs[f"{name}-value"] = {"defaultRuleSet": rule_set}
    elif source == "global override":
        mock.configs[None] = {"overrideRuleSet": rule_set}
    else:
        mock.register(f"{name}-value", create_record_schema([("id", "long", 0)]), ruleSet=rule_set)
        options = {"valueSchema": json.dumps(PERSON)} if source == "latest" else {"schemaEvolution": "true"}
    check_rejected_until_ignored(kafka, mock, name, {"ssn": ["123"]}, layout="flat", **options)


def test_rules_that_do_not_apply_to_a_write(kafka, mock, name):
    rules = [ENCRYPT | {"disabled": True}, {"name": "check", "kind": "CONDITION", "mode": "READ", "type": "CEL"}]
    mock.register(f"{name}-value", PERSON, ruleSet={"domainRules": rules, "migrationRules": [TO_CENTS]})
    mock.configs[None] = {"defaultRuleSet": {"domainRules": [ENCRYPT]}}
    write({"value": [{"ssn": "123"}]}, kafka.url, "--topic", kafka.create(name), o=mock.o)
    assert get_column(read(kafka.url, "--topic", name, o=mock.o), "value") == [{"ssn": "123"}]


def test_a_migration_rule_blocks_only_the_messages_that_need_it(kafka, mock, name):
    old = mock.register(f"{name}-value", PRICE)
    new = mock.register(f"{name}-value", CENTS, ruleSet={"migrationRules": [TO_CENTS]})
    kafka.send(kafka.create(name), [old({"price": 2}), new({"price": 300})])
    arguments = (kafka.url, "--topic", name)
    for offset, options in [
        (0, {}),
        (0, {"mode": "DROPMALFORMED"}),
        (0, {"valueSchema": json.dumps(CENTS)}),
        (1, {"readerSchema": 1}),
    ]:
        error = run_failing("read", *arguments, o=mock.o, **options)
        assert f"offset {offset}: " in error
        assert "rule `toCents`" in error
    assert get_column(read(*arguments, layout="flat", last=1, o=mock.o), "price") == [300]
    assert get_column(read(*arguments, layout="flat", ignoreRules="toCents", o=mock.o), "price") == [2, 300]


def test_a_migration_rule_that_is_added_under_a_stream(kafka, mock, name):
    kafka.send(kafka.create(name), [mock.register(f"{name}-value", PRICE)({"price": 2})])
    with follow_rows(kafka.url, "--topic", name, layout="flat", o=mock.o) as (process, rows):
        assert next(rows)["price"] == 2
        new = mock.register(f"{name}-value", PRICE | {"doc": "cents"}, ruleSet={"migrationRules": [TO_CENTS]})
        kafka.send(name, [new({"price": 300})])
        assert next(rows, None) is None
        assert b"rule `toCents`" in process.stderr.read()


def test_reads_under_rules(kafka, mock, name):
    mask = {"name": "mask", "kind": "TRANSFORM", "mode": "READ", "type": "CEL_FIELD"}
    message = mock.register(f"{name}-value", PERSON, ruleSet={"domainRules": [ENCRYPT, mask]})
    kafka.send(kafka.create(name), [message({"ssn": "Y2lwaGVy"})])
    assert "`ignoreRules=mask`" in run_failing("read", kafka.url, "--topic", name, o=mock.o)
    result = run("read", kafka.url, "--topic", name, "--to", "jsonl", ignoreRules="mask", o=mock.o)
    assert json.loads(result.stdout)["value"] == {"ssn": "Y2lwaGVy"}
    assert b"rule `encryptPII` (ENCRYPT, WRITEREAD) are not decrypted" in result.stderr


def register_order(mock, context, topic, field):
    """Every context has the ids 9 and 10, for schemas with the same encoding."""
    mock.register(f"{context}money", create_record_schema([(field, "long")], "Money"), id=9)
    references = [{"name": "Money", "subject": "money", "version": 1}]
    mock.register(f"{context}{topic}-value", create_record_schema([("total", "Money")]), id=10, references=references)


def test_ids_and_references_are_resolved_in_their_context(kafka, mock, name):
    register_order(mock, "", "other", "dollars")
    register_order(mock, ":.eu:", name, "euros")
    kafka.send(kafka.create(name), [framed(10, b"\x02")])
    reader_schema = json.dumps(create_record_schema([("total", create_record_schema([("euros", "long")], "Money"))]))
    for options in {}, {"valueSubject": f":.eu:{name}-value"}, {"readerSchema": reader_schema}, {"readerSchema": 1}:
        assert get_column(read(kafka.url, "--topic", name, o=mock.o | options), "value") == [{"total": {"euros": 1}}]
    write({"value": [{"total": {"euros": 1}}]}, kafka.url, "--topic", name, o=mock.o)
    assert [message.value() for message in kafka.receive(name)] == [framed(10, b"\x02")] * 2


def test_one_id_in_two_contexts_in_one_read(kafka, mock, name):
    for topic, context, field in (f"{name}-us", "", "dollars"), (f"{name}-eu", ":.eu:", "euros"):
        value = mock.register(f"{context}{topic}-value", create_record_schema([(field, "long")]), id=10)
        # The keys of both topics are in the default context.
        key = mock.register(f"{topic}-key", create_record_schema([("id", "long")]), id=11)
        kafka.send(kafka.create(topic), [{"key": key({"id": 7}), "value": value({field: n})} for n in (1, 2)])
    table = read(kafka.url, subscribePattern=name, threads=1, o=mock.o).sort_by([("topic", "ascending")])
    assert [(row["euros"], row["dollars"]) for row in get_column(table, "value")] == [
        (1, None),
        (2, None),
        (None, 1),
        (None, 2),
    ]
    assert get_column(table, "key") == [{"id": 7}] * 4


def test_an_id_of_another_subject_stays_in_the_context(kafka, mock, name):
    register_order(mock, "", "other", "dollars")
    register_order(mock, ":.eu:", "other", "euros")
    kafka.send(kafka.create(name), [framed(10, b"\x02")])
    table = read(kafka.url, "--topic", name, valueSubject=f":.eu:{name}-value", o=mock.o)
    assert get_column(table, "value") == [{"total": {"euros": 1}}]


def test_imports_are_registered_in_the_context_of_their_subject(kafka, mock, name):
    mock.register("money.proto", 'syntax = "proto3"; message Money { int64 cents = 1; }', schemaType="PROTOBUF")
    text = 'syntax = "proto3"; import "money.proto"; message Order { Money total = 1; }'
    references = [{"name": "money.proto", "subject": "money.proto", "version": 1}]
    message = mock.register(f"{name}-value", text, schemaType="PROTOBUF", references=references)
    kafka.send(kafka.create(name), [message(bytes.fromhex("00 0a 02 08 05"))])
    table = read(kafka.url, "--topic", name, o=mock.o)
    write(table, kafka.url, "--topic", name, valueSubject=":.eu:copy", o=mock.o)
    assert [version["subject"] for version in mock.versions[2:]] == [":.eu:money.proto", ":.eu:copy"]


@pytest.mark.parametrize("side", ["key", "value"])
def test_a_registry_that_is_reset_under_a_stream(kafka, mock, name, side):
    def register_and_send(field):
        mock.versions = []
        fields = {"key": "same", "value": "same", side: field}
        kafka.send(
            name,
            [
                {
                    part: mock.register(f"{name}-{part}", create_record_schema([(fields[part], "long")]))(b"\x02")
                    for part in fields
                }
            ],
        )

    kafka.create(name)
    register_and_send("before")
    with follow_rows(kafka.url, "--topic", name, o=mock.o) as (_, rows):
        assert next(rows)[side] == {"before": 1}
        register_and_send("after")
        assert next(rows)[side] == {"after": 1}


def test_a_reset_that_replaces_only_an_older_version(kafka, mock, name):
    def register_and_send(field):
        mock.versions = []
        message = mock.register(f"{name}-value", create_record_schema([(field, "long")]))
        mock.register(f"{name}-value", PRICE)
        kafka.send(name, [message({field: 1})])

    kafka.create(name)
    register_and_send("before")
    with follow_rows(kafka.url, "--topic", name, layout="flat", o=mock.o) as (_, rows):
        assert next(rows)["before"] == 1
        register_and_send("after")
        assert next(rows).get("after") == 1


def test_a_stream_survives_a_registry_outage(kafka, mock, name):
    message = mock.register(f"{name}-value", PRICE)
    kafka.send(kafka.create(name), [message({"price": 1})])
    with follow_rows(kafka.url, "--topic", name, layout="flat", o=mock.o | {"schema.registry.max.retries": 0}) as (
        _,
        rows,
    ):
        assert next(rows)["price"] == 1
        mock.handle_request = lambda *_: (503, {})
        for price in 2, 3:
            kafka.send(name, [message({"price": price})])
            assert next(rows)["price"] == price


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        ({"value": [{"ssn": None}]}, {}, "ssn"),
        ({"value": [{"ssn": "1"}], "key": [{"price": None}]}, {"keySchema": json.dumps(PRICE)}, "price"),
        ({"value": [{"ssn": "1"}], "timestamp": [0]}, {}, "1970"),
        ({"value": [{"ssn": "1" * 5000}]}, {"kafka.max.request.size": 2000}, "`kafka.max.request.size`"),
    ],
)
def test_a_rejected_write_registers_nothing(kafka, registry, name, rows, options, reason):
    options = registry.o | options | {"valueSchema": json.dumps(PERSON)}
    assert reason in write(rows, kafka.url, "--topic", name, o=options, status=1)
    assert not [subject for subject in registry.call("/subjects") if subject.startswith(name)]


def test_a_rejected_write_neither_evolves_a_schema_nor_registers_another_topics(kafka, registry, name):
    registry.register(f"{name}-value", PERSON)
    rows = {"__topic": [f"{name}-first", name], "ssn": ["1", None], "extra": [1, 2]}
    assert "row 1: " in write(
        rows, kafka.url, "--topic-column", layout="flat", schemaEvolution="true", o=registry.o, status=1
    )
    assert registry.call(f"/subjects/{name}-value/versions") == [1]
    assert f"{name}-first-value" not in registry.call("/subjects")
