"""Public Avro data: schema versions, single-object encoding, and Parquet output read by other engines."""

import io
import json

import duckdb
import fastavro
import polars


def test_sky_survey_alert_versions_merge_into_one_schema(cli, public_data, tmp_path):
    schemas, messages, alerts = {}, [], []
    for path in sorted((public_data / "fink-alerts").rglob("*.avro")):
        reader = fastavro.reader(io.BytesIO(path.read_bytes()))
        schema = json.loads(reader.metadata["avro.schema"])
        if schema["name"] == "alert" and schema.get("namespace") == "ztf" or schema["name"] == "ztf.alert":
            version = schemas.setdefault(json.dumps(schema), len(schemas))
            for alert in list(reader)[:3]:
                body = io.BytesIO()
                fastavro.schemaless_writer(body, reader.writer_schema, alert)
                messages.append(bytes([0, 0, 0, 0, version]) + body.getvalue())
                alerts.append(alert)
    assert len(schemas) >= 2
    arguments = ["--framing", "confluent"]
    for text, version in schemas.items():
        (tmp_path / f"{version}.avsc").write_text(text)
        arguments += ["--schema", f"{version}={version}.avsc"]
    for row, alert in zip(cli.decode(messages, *arguments).to_pylist(), alerts, strict=True):
        assert {name: row["candidate"][name] for name in alert["candidate"]} == alert["candidate"]


def test_apache_avro_single_object_round_trips(cli, public_data):
    directory = public_data / "apache-avro/data/messageV1"
    schema = ["--schema", directory / "test_schema.avsc", "--framing", "single-object"]
    message = (directory / "test_message.bin").read_bytes()
    table = cli.decode([message], *schema)
    assert table["id"].to_pylist() == [42]
    assert cli.encode(table, *schema) == [message]


def test_polars_and_duckdb_read_every_container_as_parquet(cli, public_data, tmp_path):
    paths = [
        path
        for directory in ("arrow-testing", "arrow-rs")
        for path in sorted((public_data / directory).rglob("*.avro"))
    ]
    assert paths
    output = tmp_path / "rows.parquet"
    for path in paths:
        cli.run("decode", path, "--out", output, "-o", "wideDecimals=string")
        rows = sum(block.num_records for block in fastavro.block_reader(io.BytesIO(path.read_bytes())))
        assert len(polars.read_parquet(output)) == rows, path
        assert duckdb.read_parquet(str(output)).to_arrow_table().num_rows == rows, path
