package colstream.e2e

import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.avro.functions.to_avro
import org.apache.spark.sql.functions.{col, lit}

import KafkaTest._

/** Writes store the records that Spark's own sink stores. */
class KafkaWriteOracleSuite extends KafkaTest {
  private val numbers = spark.range(0, 120, 1, 2)

  private def write(frame: DataFrame, format: String, options: (String, String)*): Unit =
    frame.write.format(format).options(Map(hostOption) ++ options).save()

  /** Calls `writeTo` with each format and a new topic of three partitions, and compares the two topics. */
  private def assertSameRecords(writeTo: (String, String) => Unit): Unit = {
    val frames = for (format <- Seq(Colstream, Reference)) yield {
      val topic = createTopic(3)
      writeTo(format, topic)
      read(Reference, "subscribe" -> topic, "includeHeaders" -> "true").select("key", "value", "partition", "headers")
    }
    assertSameFrames(frames(0), frames(1))
  }

  test("by the option `topic`, with string keys, tombstones and headers") {
    val frame = numbers.selectExpr(
      "IF(id % 9 = 0, '', concat('é', id)) AS key",
      "CASE id % 7 WHEN 0 THEN NULL WHEN 1 THEN '' ELSE string(id) END AS value",
      """IF(id % 4 = 0, NULL, array_repeat(
        named_struct('key', 'h', 'value', IF(id % 3 = 0, NULL, binary(string(id)))), int(id % 4) - 1)) AS headers"""
    )
    assertSameRecords((format, topic) => write(frame, format, "topic" -> topic))
  }

  test("by the columns `topic` and `partition`, with binary and null keys") {
    val frame = numbers.selectExpr(
      "unhex(hex(id * 255)) AS value",
      "IF(id % 4 = 1, NULL, unhex(hex(id + 128))) AS key",
      "IF(id % 2 = 0, NULL, int(id % 3)) AS partition"
    )
    assertSameRecords((format, topic) => write(frame.withColumn("topic", lit(topic)), format))
  }

  test("the option `topic` overrides the column") {
    val frame = numbers.selectExpr("string(id) AS key", "'v' AS value", "'unused' AS topic")
    assertSameRecords((format, topic) => write(frame, format, "topic" -> topic))
  }

  test("a struct under `valueSchema` has the bytes of to_avro") {
    val schema = """{"type": "record", "name": "R", "fields": [
      {"name": "id", "type": "int"}, {"name": "text", "type": ["null", "string"]}, {"name": "flag", "type": "boolean"},
      {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"}},
      {"name": "day", "type": {"type": "int", "logicalType": "date"}},
      {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
      {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 0}},
      {"name": "items", "type": {"type": "array", "items": ["null", {"type": "record", "name": "Item", "fields": [
        {"name": "ratio", "type": "float"}, {"name": "data", "type": "bytes"}]}]}},
      {"name": "labels", "type": ["null", {"type": "map", "values": "double"}]}]}"""
    // Each task has more rows than one batch holds.
    val frame = spark.range(0, 20000, 1, 2).selectExpr("string(id) AS key", """IF(id % 11 = 0, NULL, named_struct(
      'id', int(id) - 60, 'text', IF(id % 3 = 0, NULL, repeat('é', int(id % 40))), 'flag', id % 5 = 0,
      'time', timestamp_micros(id * 1000003 - 7), 'day', date_from_unix_date(int(id)),
      'price', CAST(id / 4 - 9 AS DECIMAL(12, 2)), 'total', CAST((id - 99) * 1e22 AS DECIMAL(30, 0)),
      'items', array_repeat(
        IF(id % 7 = 0, NULL, named_struct('ratio', float(id / 8), 'data', unhex(hex(id)))), int(id % 4)),
      'labels', IF(id % 2 = 0, NULL, map(string(id), id / 3)))) AS value""")
    assertSameRecords {
      case (Colstream, topic) => write(frame, Colstream, "topic" -> topic, "valueSchema" -> schema)
      case (format, topic)    =>
        write(frame.withColumn("value", to_avro(col("value"), schema)), format, "topic" -> topic)
    }
  }

  test("a stream copies a topic") {
    val input = createTopic(2)
    send(input, (0 until 50).map(index => Message(if (index % 6 == 0) null else s"v$index", s"k$index", index % 2)))
    assertSameRecords { (format, topic) =>
      val frame = readStream(format, "subscribe" -> input).select("key", "value")
      runAvailableNow(frame.writeStream.format(format).options(Map(hostOption, "topic" -> topic)), createDirectory())
    }
  }

  test("what Spark's sink rejects is rejected, and nothing is written") {
    val topic = createTopic()
    val row = spark.range(1)
    for (format <- Seq(Colstream, Reference)) {
      assertFails("value")(write(row.selectExpr("'k' AS key"), format, "topic" -> topic))
      assertFails("value")(write(row.selectExpr("id AS value"), format, "topic" -> topic))
      assertFails("topic")(write(row.selectExpr("'v' AS value"), format))
      assertFails("topic")(write(row.selectExpr("'v' AS value", "string(NULL) AS topic"), format))
      assertFails("artition")(write(row.selectExpr("'v' AS value", "-1 AS partition"), format, "topic" -> topic))
      val writer = row.selectExpr("'v' AS value").write.format(format).options(Map(hostOption, "topic" -> topic))
      for (mode <- Seq("overwrite", "ignore")) assertFails()(writer.mode(mode).save())
    }
    assert(read(Reference, "subscribe" -> topic).isEmpty)
  }
}
