package colstream.e2e

import java.sql.Timestamp

import scala.jdk.CollectionConverters._

import org.apache.pulsar.client.api.Schema
import org.apache.spark.sql.{AnalysisException, SaveMode}

/** Batch and streaming writes, in the forms of pulsar-spark's manual. */
class PulsarWriteSuite extends PulsarTest {
  import spark.implicits._

  test("a batch write with no mode, by option and by `__topic`") {
    val Seq(all, first, second) = Seq.fill(3)(createTopicName())
    val df = Seq((first, "k1", "a"), (second, "k2", "b"), (first, "k3", "c")).toDF("__topic", "__key", "value")
    df.selectExpr("CAST(__key AS STRING)", "CAST(value AS STRING)")
      .write
      .format("pulsar")
      .option("service.url", serviceUrl)
      .option("topic", all)
      .save()
    df.selectExpr("__topic", "CAST(__key AS STRING)", "CAST(value AS STRING)")
      .write
      .format("pulsar")
      .option("service.url", serviceUrl)
      .save()
    // The option has precedence over the column.
    createWriter(df.where("value = 'b'"), "topic" -> all).mode("append").save()
    assert(receiveKeyedStrings(all) == Seq("k1" -> "a", "k2" -> "b", "k2" -> "b", "k3" -> "c"))
    assert(receiveKeyedStrings(first) == Seq("k1" -> "a", "k3" -> "c"))
    assert(receiveKeyedStrings(second) == Seq("k2" -> "b"))
  }

  test("a streaming write by `__topic`, which a DataFrame of the empty topic then reads") {
    val (source, destination) = (createTopicName(), createTopic())
    val written = readTopic(destination)
    sendKeyedStrings(source, Seq("k" -> "1"))
    val rows = streamTopic(source)
      .selectExpr(s"'$destination' AS __topic", "CAST(__key AS STRING)", "CAST(value AS STRING)")
    val query = createStreamWriter(rows, "admin.url" -> adminUrl, "checkpointLocation" -> createDirectory())
      .option("pulsar.producer.blockIfQueueFull", "true")
      .option("pulsar.producer.maxPendingMessages", "100000")
      .option("pulsar.producer.sendTimeoutMs", "30000")
      .queryName(createName())
      .start()
    query.processAllAvailable()
    assert(collectNumbers(written) == Seq(1))
    sendKeyedStrings(source, Seq("l" -> "2"))
    waitUntil(query.exception.nonEmpty || receiveKeyedStrings(destination).size == 2)
    assert(receiveKeyedStrings(destination) == Seq("k" -> "1", "l" -> "2"))
    assert(collectNumbers(written) == Seq(1, 2))
  }

  test("metadata columns become the message's metadata") {
    val topic = createTopicName()
    val properties = Map("origin" -> "test")
    val columns = Seq("value", "__eventTime", "__messageProperties")
    createWriter(Seq(("a", new Timestamp(1234), properties)).toDF(columns: _*), "topic" -> topic).save()
    createWriter(Seq(("b", 5678L, null: Map[String, String])).toDF(columns: _*), "topic" -> topic).save()
    // A copy of whole rows drops `__messageId` and `__publishTime`.
    val copy = createTopicName()
    createWriter(readTopic(topic), "topic" -> copy).save()
    for (messages <- Seq(topic, copy).map(receiveMessages(_, Schema.STRING))) {
      val metadata = messages.map(message => (message.getValue, message.getEventTime, message.getProperties.asScala))
      assert(metadata == Seq(("a", 1234L, properties), ("b", 5678L, Map.empty)))
      assert(!messages.exists(_.hasKey))
    }
  }

  test("`pulsar` routes keys as Java's `keyBytes` does, and `colstream-pulsar` as its `key` does") {
    val keys = (1 to 24).map(number => s"user-$number")
    def getKeysByPartition(write: String => Any): Seq[Seq[String]] = {
      val topic = createTopic(partitionCount = 3)
      write(topic)
      (0 to 2).map(partition => receiveStrings(s"$topic-partition-$partition"))
    }
    def writeKeys(format: String, options: (String, String)*)(topic: String): Unit =
      createWriter(keys.zip(keys).toDF("__key", "value"), options: _*).format(format).option("topic", topic).save()

    val text = getKeysByPartition(sendKeyedStrings(_, keys.zip(keys)))
    val base64 = getKeysByPartition { topic =>
      sendValues[String](topic, Schema.STRING, keys, configure = (message, key) => message.keyBytes(key.getBytes))
    }
    assert(text != base64)
    assert(getKeysByPartition(writeKeys("pulsar")) == base64)
    assert(getKeysByPartition(writeKeys("colstream-pulsar")) == text)
    assert(getKeysByPartition(writeKeys("pulsar", "keyEncoding" -> "text")) == text)
  }

  test("save modes other than append, and a write with no topic, are an AnalysisException") {
    val (topic, rows) = (createTopic(), Seq("a").toDF("value"))
    for (mode <- Seq(SaveMode.Ignore, SaveMode.Overwrite)) {
      val error = intercept[AnalysisException](createWriter(rows, "topic" -> topic).mode(mode).save())
      assert(error.getMessage.toLowerCase.contains(mode.name.toLowerCase))
    }
    assert(intercept[AnalysisException](createWriter(rows).save()).getMessage.contains("topic"))
    assert(receiveStrings(topic).isEmpty)
  }

  test("invalid columns are rejected, and nothing is written") {
    val topic = createTopic()
    val invalidColumns = Seq(
      Seq("'a' AS value", "1 AS __key") -> "__key",
      Seq("'a' AS value", "'noon' AS __eventTime") -> "__eventTime",
      Seq("'a' AS __key") -> "column"
    )
    for ((columns, text) <- invalidColumns) {
      assertFails(text)(createWriter(spark.range(1).selectExpr(columns: _*), "topic" -> topic).save())
    }
    assertFails("topic")(createWriter(Seq((null: String, "a")).toDF("__topic", "value")).save())
    assert(receiveStrings(topic).isEmpty)
  }
}
