package colstream.e2e

import colstream.spark.Checkpoints
import org.apache.spark.sql.{Dataset, Row}
import org.apache.spark.sql.streaming.StreamingQuery

/** Micro-batch streams, in the forms of pulsar-spark's manual. */
class PulsarStreamSuite extends PulsarTest {
  import PulsarTest.deleteTopic
  import spark.implicits._

  private def sumMetric(query: StreamingQuery, name: String): Long =
    query.recentProgress.map(_.sources.head.metrics.get(name).toLong).sum

  test("a query starts at `latest`, resumes from its checkpoint, and has one subscription until `release`") {
    val (topic, checkpoint) = (createTopicName(), createDirectory())
    def createStream() =
      spark.readStream.format("pulsar").option("service.url", serviceUrl).option("topic", topic).load()
    sendNumbers(topic, -2 to 0, isBatched = true)
    assert(collectNewNumbers(createStream(), checkpoint).isEmpty)
    sendNumbers(topic, 1 to 3)
    assert(collectNewNumbers(createStream(), checkpoint) == (1 to 3))
    assert(listDurableSubscriptions(topic).size == 1)
    Checkpoints.release(serviceUrl, checkpoint, java.util.Map.of())
    assert(listDurableSubscriptions(topic).isEmpty)
  }

  test("a running query follows a pattern as topics are created and deleted, and reports its input") {
    val prefix = createTopicName()
    val df = createStreamReader("topicsPattern" -> s"$prefix-.*", "failOnDataLoss" -> "false").load()
    val pairs = df.selectExpr("CAST(__key AS STRING)", "CAST(value AS STRING)").as[(String, String)]
    val query = startMemoryQuery(pairs.map(_._2.toInt + 1))
    query.processAllAvailable()
    sendNumbers(s"$prefix-a", 1 to 3, isBatched = true)
    awaitRows(query, (2 to 4).map(Row(_)))
    deleteTopic(s"$prefix-a")
    sendNumbers(s"$prefix-b", 10 to 11, isBatched = true)
    awaitRows(query, Seq(2, 3, 4, 11, 12).map(Row(_)))
    assert(query.recentProgress.map(_.numInputRows).sum == 5)
    assert((sumMetric(query, "numInputRows"), sumMetric(query, "numInputBytes")) == (5, 7))
  }

  test("`maxBytesPerTrigger` splits a batched entry, with lag metrics, and `availableNow` ends at the initial end") {
    val topic = createTopicName()
    sendNumbers(topic, 10 to 14, isBatched = true)
    val batches = Seq.newBuilder[Seq[Int]]
    val addBatch: (Dataset[Row], Long) => Unit = (batch, _) => {
      batches += collectNumbers(batch)
      sendNumbers(topic, Seq(99))
    }
    val stream = streamTopic(topic, "admin.url" -> adminUrl, "maxBytesPerTrigger" -> "6")
    val query = runAvailableNow(stream.writeStream.foreachBatch(addBatch), createDirectory())
    assert(batches.result().filter(_.nonEmpty) == Seq(10 to 12, 13 to 14))
    val metrics = query.recentProgress.find(_.numInputRows > 0).get.sources.head.metrics
    for (statistic <- Seq("min", "max", "avg")) assert(metrics.get(s"${statistic}OffsetsBehindLatest").toDouble > 0)
  }

  test("a failed micro-batch is replayed with the same rows") {
    val (topic, checkpoint) = (createTopicName(), createDirectory())
    sendNumbers(topic, 1 to 2)
    val failBatch: (Dataset[Row], Long) => Unit =
      (batch, _) => sys.error(s"failed at ${collectNumbers(batch).mkString(",")}")
    assertFails("failed at 1,2")(runAvailableNow(streamTopic(topic).writeStream.foreachBatch(failBatch), checkpoint))
    sendNumbers(topic, 3 to 4)
    assert(collectNumberBatches(streamTopic(topic), checkpoint) == Seq(1 to 2, 3 to 4))
    assert(listDurableSubscriptions(topic).size == 1)
  }

  test("a recreated topic is a loss, which `failOnDataLoss=false` skips") {
    val (prefix, checkpoint) = (createTopicName(), createDirectory())
    def createStream(failOnDataLoss: Boolean) =
      createStreamReader("topicsPattern" -> s"$prefix-.*", "startingOffsets" -> "earliest")
        .option("failOnDataLoss", failOnDataLoss)
        .load()
    sendNumbers(s"$prefix-kept", Seq(1))
    sendNumbers(s"$prefix-recreated", 2 to 3)
    assert(collectNewNumbers(createStream(true), checkpoint) == (1 to 3))
    deleteTopic(s"$prefix-recreated")
    sendNumbers(s"$prefix-recreated", 4 to 6)
    sendNumbers(s"$prefix-kept", Seq(7))
    assertFails("failOnDataLoss", s"$prefix-recreated")(collectNewNumbers(createStream(true), checkpoint))
    assert(collectNewNumbers(createStream(false), checkpoint) == (4 to 7))
  }

  test("invalid options are rejected") {
    val topic = "topic" -> createTopic()
    val invalidOptions = Seq(
      Seq(topic, "topicsPattern" -> "t.*") -> "topicsPattern",
      Seq() -> "topicsPattern",
      Seq("topics" -> "") -> "topics",
      Seq(topic, "endingOffsets" -> "latest") -> "endingOffsets"
    )
    assertOptionsRejected(invalidOptions)(createStreamReader(_: _*).load())
  }
}
