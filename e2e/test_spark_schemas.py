"""A schema that is replaced while Spark's workers have it cached."""

import pytest
from harness import create_record_schema


def test_a_replaced_schema_stops_a_dataframe_and_a_new_one_has_it(spark, pulsar, name):
    def load():
        return spark.read.format("pulsar").options(**{"service.url": pulsar.url, "topic": name}).load()

    pulsar.send(name, [{"before": 1}], create_record_schema([("before", "long")]))
    frame = load()
    # Several actions, so that every worker has read the topic.
    for _ in range(3):
        assert [row.before for row in frame.select("before").collect()] == [1]
    pulsar.call_admin_api("DELETE", f"schemas/public/default/{name}/schema?force=true")
    pulsar.send(name, [{"after": 2}], create_record_schema([("after", "long")]))
    with pytest.raises(Exception, match="deleted or replaced"):
        frame.select("before").collect()
    assert load().collect()[-1].after == 2
