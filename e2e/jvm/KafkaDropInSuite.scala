package colstream.e2e

import scala.jdk.CollectionConverters._

import org.apache.kafka.clients.admin.RecordsToDelete
import org.apache.kafka.common.TopicPartition
import org.apache.spark.sql.Row
import org.apache.spark.sql.functions.{col, expr, window}

import KafkaTest._

/** Jobs written for Spark's connector run with only our jar, which then provides the format `kafka`. */
class KafkaDropInSuite extends KafkaTest {
  import spark.implicits._

  private val hosts = hostOption._2

  private def collectNewValues(checkpoint: String, options: (String, String)*): Seq[String] = {
    val frame = readStream("kafka", options: _*).selectExpr("CAST(value AS STRING)")
    collectBatches(frame, checkpoint).flatten.map(_.getString(0)).sorted
  }

  test("a batch is saved with no mode, and each action reads up to the latest offset") {
    val topic = createTopic(2)
    Seq("k1" -> "a", "k2" -> "b").toDF("key", "value").write.format("kafka")
      .option("kafka.bootstrap.servers", hosts).option("topic", topic).save()
    val frame = spark.read.format("kafka").option("kafka.bootstrap.servers", hosts).option("subscribe", topic).load()
    val pairs = frame.selectExpr("CAST(key AS STRING)", "CAST(value AS STRING)").as[(String, String)]
    assert(pairs.collect().sorted.toSeq == Seq("k1" -> "a", "k2" -> "b"))
    sendValues(topic, "c")
    assert(frame.count() == 3)
    assert(pairs.collect().map(_._2).sorted.toSeq == Seq("a", "b", "c"))
  }

  test("one write sends rows to several topics, and a stream copies them") {
    val Seq(first, second, copy) = Seq.fill(3)(createTopic()): @unchecked
    Seq(first -> "a", second -> "b", first -> "c").toDF("topic", "value")
      .write.format("kafka").options(Map(hostOption)).save()
    assert(collectValues(read("kafka", "subscribe" -> first)) == Seq("a", "c"))
    val writer = readStream("kafka", "subscribe" -> s"$first,$second").select("value").writeStream.format("kafka")
    val query = runAvailableNow(writer.options(Map(hostOption, "topic" -> copy)).queryName(copy), createDirectory())
    assert(query.recentProgress.map(_.sink.numOutputRows).sum == 3)
    assert(collectValues(read("kafka", "subscribe" -> copy)) == Seq("a", "b", "c"))
  }

  test("CREATE TABLE USING kafka, INSERT INTO and SELECT") {
    val topic = createTopic()
    spark.sql(s"CREATE TABLE $topic USING kafka OPTIONS ('kafka.bootstrap.servers' '$hosts', subscribe '$topic')")
    val values = s"('$topic', binary('k'), binary('a')), ('$topic', NULL, binary('b'))"
    spark.sql(s"INSERT INTO $topic (topic, key, value) VALUES $values")
    val query = s"SELECT string(key), string(value) FROM $topic"
    assertSameRows(spark.sql(query).collect().toSeq, Seq(Row("k", "a"), Row(null, "b")))
    sendValues(topic, "c")
    assert(spark.sql(s"$query WHERE offset > 1").collect().toSeq == Seq(Row(null, "c")))
    assertFails()(spark.sql(s"INSERT OVERWRITE $topic (topic, value) VALUES ('$topic', binary('d'))"))
    spark.sql(s"DROP TABLE $topic")
    assert(collectValues(read("kafka", "subscribe" -> topic)) == Seq("a", "b", "c"))
  }

  test("a temporary view with the option `topic` is read and written") {
    val topic = createTopic()
    spark.sql(s"CREATE TEMPORARY VIEW $topic USING kafka OPTIONS ('kafka.bootstrap.servers' '$hosts', topic '$topic')")
    spark.sql(s"INSERT INTO $topic (value) SELECT binary(string(id)) FROM range(3)")
    assert(collectValues(spark.table(topic)) == Seq("0", "1", "2"))
  }

  test("a watermark closes windows and drops late rows") {
    val topic = createTopic()
    def sendAtSeconds(seconds: Int*): Unit =
      send(topic, seconds.map(second => Message("v", timestamp = second * 1000L)))
    val counts = readStream("kafka", "subscribe" -> topic).withWatermark("timestamp", "10 seconds")
      .groupBy(window(col("timestamp"), "10 seconds")).count().selectExpr("unix_seconds(window.start)", "count")
    val checkpoint = createDirectory()
    sendAtSeconds(11, 12, 25, 31)
    assert(collectBatches(counts, checkpoint).flatten == Seq(Row(10L, 2L)))
    sendAtSeconds(13, 26, 45)
    assert(collectBatches(counts, checkpoint).flatten == Seq(Row(20L, 2L)))
  }

  test("a stream is joined with itself") {
    val topic = createTopic(2)
    val rows = readStream("kafka", "subscribe" -> topic).selectExpr("string(key) AS key", "string(value) AS value")
    val pairs = rows.as("a").join(rows.as("b"), expr("a.key = b.key AND a.value < b.value"))
      .selectExpr("concat(a.value, b.value)")
    val checkpoint = createDirectory()
    send(topic, Seq(Message("1", "x"), Message("2", "x", 1), Message("3", "y")))
    assert(collectBatches(pairs, checkpoint).flatten == Seq(Row("12")))
    send(topic, Seq(Message("4", "y", 1)))
    assert(collectBatches(pairs, checkpoint).flatten == Seq(Row("34")))
  }

  test("a running query under a pattern follows deleted and recreated topics only with failOnDataLoss=false") {
    val prefix = createName()
    val (stable, recreated) = (createTopic(1, s"$prefix-stable"), createTopic(1, s"$prefix-recreated"))
    sendValues(recreated, "a", "b")
    val Seq(strict, lenient) = Seq("true", "false").map { failOnDataLoss =>
      val frame = readStream("kafka", "subscribePattern" -> s"$prefix-.*", "failOnDataLoss" -> failOnDataLoss)
      frame.writeStream.format("memory").queryName(prefix + failOnDataLoss).start()
    }: @unchecked
    def waitForValues(expected: String*): Unit = {
      waitUntil(!lenient.isActive || spark.table(lenient.name).collect().length >= expected.size)
      assert(lenient.exception.isEmpty && collectValues(spark.table(lenient.name)) == expected)
    }
    strict.processAllAvailable()
    waitForValues("a", "b")

    deleteTopic(recreated)
    sendValues(stable, "c")
    assertFails(recreated, "failOnDataLoss")(strict.awaitTermination(60000))
    waitForValues("a", "b", "c")
    sendValues(createTopic(1, recreated), "d", "e", "f")
    waitForValues("a", "b", "c", "d", "e", "f")
  }

  test("a topic that is recreated and refilled while the query is stopped is a loss") {
    val (topic, checkpoint) = (createTopic(), createDirectory())
    sendValues(topic, "a")
    assert(collectNewValues(checkpoint, "subscribePattern" -> topic) == Seq("a"))
    deleteTopic(topic)
    sendValues(createTopic(1, topic), "b", "c")
    assertFails(topic, "failOnDataLoss")(collectNewValues(checkpoint, "subscribePattern" -> topic))
    assert(collectNewValues(checkpoint, "subscribePattern" -> topic, "failOnDataLoss" -> "false") == Seq("b", "c"))
  }

  test("records that are deleted before they are read are a loss") {
    val (topic, checkpoint) = (createTopic(), createDirectory())
    sendValues(topic, "a")
    assert(collectNewValues(checkpoint, "subscribe" -> topic) == Seq("a"))
    sendValues(topic, "b", "c")
    admin.deleteRecords(Map(new TopicPartition(topic, 0) -> RecordsToDelete.beforeOffset(2)).asJava).all.get
    assertFails(topic, "failOnDataLoss")(collectNewValues(checkpoint, "subscribe" -> topic))
    assert(collectNewValues(checkpoint, "subscribe" -> topic, "failOnDataLoss" -> "false") == Seq("c"))
  }
}
