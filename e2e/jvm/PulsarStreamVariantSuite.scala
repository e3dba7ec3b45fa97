package colstream.e2e

import java.util.concurrent.{CompletableFuture, ConcurrentLinkedQueue, TimeUnit, TimeoutException}

import scala.jdk.CollectionConverters._

import colstream.spark.Checkpoints
import org.apache.pulsar.client.api.Schema
import org.apache.spark.sql.{DataFrame, Dataset, ForeachWriter, Row}
import org.apache.spark.sql.functions.window
import org.apache.spark.sql.pulsar.JsonUtils.topicOffsets
import org.apache.spark.sql.streaming.Trigger

/** Deletes `topic` when a task starts, before it has read a row. */
class TopicDeleter(topic: String) extends ForeachWriter[Row] {
  override def open(partitionId: Long, epochId: Long): Boolean = {
    if (epochId == 0) PulsarTest.deleteTopic(topic)
    true
  }
  override def process(row: Row): Unit = ()
  override def close(error: Throwable): Unit = ()
}

/** Stateful queries, and the combinations of options, triggers and types that PulsarStreamSuite samples. */
class PulsarStreamVariantSuite extends PulsarTest {
  import PulsarPrimitives.toComparable
  import PulsarTest.{callTopicApi, deleteTopic}
  import spark.implicits._

  /** Sends 1 to 4 to `topic`, and returns the start option with the numbers that it selects. */
  private def prepareStart(start: String, topic: String): ((String, String), Seq[Int]) = start match {
    case "latest"   => sendNumbers(topic, 1 to 4); ("startingOffsets" -> "latest", Seq())
    case "earliest" => sendNumbers(topic, 1 to 4); ("startingOffsets" -> "earliest", 1 to 4)
    case "an id"    => ("startingOffsets" -> topicOffsets(Map(topic -> sendNumbers(topic, 1 to 4).apply(2))), 3 to 4)
    case "a time"   => ("startingTime" -> s"${sendAtDistinctTimes(topic, 1 to 4).apply(1)}", 2 to 4)
  }

  for {
    start <- Seq("latest", "earliest", "an id", "a time")
    (topicOption, failOnDataLoss) <- Seq("topic" -> true, "topics" -> false, "topicsPattern" -> true)
  } test(s"`$topicOption` from $start with failOnDataLoss=$failOnDataLoss, across restarts and triggers") {
    val (topic, checkpoint) = (createTopicName(), createDirectory())
    val (startOption, initialNumbers) = prepareStart(start, topic)
    val selection = topicOption -> (if (topicOption == "topicsPattern") s"$topic.*" else topic)
    val stream = createStreamReader(selection, startOption, "admin.url" -> adminUrl, "pollTimeoutMs" -> "10000")
      .option("failOnDataLoss", failOnDataLoss)
      .load()
    val numbers = new ConcurrentLinkedQueue[Int]
    val addBatch: (Dataset[Row], Long) => Unit = (batch, _) => numbers.addAll(collectNumbers(batch).asJava)
    val query = stream.writeStream.foreachBatch(addBatch).option("checkpointLocation", checkpoint).start()
    query.processAllAvailable()
    sendNumbers(topic, 5 to 6, isBatched = true)
    waitUntil { query.processAllAvailable(); numbers.contains(6) }
    query.processAllAvailable()
    query.stop()
    assert(numbers.asScala.toSeq == initialNumbers ++ (5 to 6))
    assert(collectNewNumbers(stream, checkpoint).isEmpty)
    sendNumbers(topic, 7 to 8)
    assert(collectNewNumbers(stream, checkpoint) == (7 to 8))
  }

  for (primitive <- PulsarPrimitives.all) test(s"a stream copies ${primitive.name}") {
    val (source, destination) = (createTopicName(), createTopicName())
    // The topics have their schema before they have a message.
    for (topic <- Seq(source, destination)) sendValues(topic, primitive.schema, Seq())
    val values = streamTopic(source).select("value")
    assert(values.schema.head.dataType == primitive.dataType)
    sendValues(source, primitive.schema, primitive.clientValues)
    runAvailableNow(createStreamWriter(values, "topic" -> destination), createDirectory())
    val received = receiveMessages(destination, primitive.schema).map(message => toComparable(message.getValue))
    assert(received == primitive.clientValues.map(toComparable))
  }

  for (schema <- Seq(Schema.AVRO(classOf[Order]), Schema.JSON(classOf[Order]))) {
    test(s"a stream copies ${schema.getSchemaInfo.getType} records to a new topic") {
      val (source, destination) = (createTopicName(), createTopicName())
      sendValues(source, schema, Seq())
      val records = streamTopic(source).select("id", "weight", "customer")
      sendValues(source, schema, PulsarRecords.orders)
      runAvailableNow(createStreamWriter(records, "topic" -> destination), createDirectory())
      assert(readTopic(destination).as[Order].collect().toSeq == PulsarRecords.orders)
    }
  }

  test("a stream with `allowDifferentTopicSchemas`") {
    val prefix = createTopicName()
    sendValues(s"$prefix-a", Schema.STRING, Seq("a"))
    val reader = createStreamReader("topicsPattern" -> s"$prefix-.*", "startingOffsets" -> "earliest")
    val query = startMemoryQuery(reader.option("allowDifferentTopicSchemas", true).load().selectExpr("hex(value)"))
    sendValues[Integer](s"$prefix-b", Schema.INT32, Seq(258))
    awaitRows(query, Seq(Row("61"), Row("00000102")))
  }

  test("a stream of a topic with no schema continues with raw bytes once a producer registers one") {
    val topic = createTopic()
    val query = startMemoryQuery(selectNumbers(streamTopic(topic)))
    query.processAllAvailable()
    sendValues(topic, Schema.STRING, Seq("1"))
    awaitRows(query, Seq(Row(1)))
  }

  test("a new partition is read from its start") {
    val topic = createTopic(partitionCount = 2)
    sendNumbers(s"$topic-partition-0", Seq(0))
    val query = startMemoryQuery(selectNumbers(streamTopic(topic, "startingOffsets" -> "latest")))
    query.processAllAvailable()
    callTopicApi("POST", topic, "/partitions", "3")
    sendNumbers(s"$topic-partition-2", Seq(1))
    sendNumbers(s"$topic-partition-1", Seq(2))
    awaitRows(query, Seq(Row(1), Row(2)))
  }

  test("`maxBytesPerTrigger` below the size of a message still advances in every partition") {
    val topic = createTopic(partitionCount = 3)
    for (partition <- 0 to 2) sendNumbers(s"$topic-partition-$partition", Seq(10 + partition, 20 + partition))
    val batches = collectNumberBatches(streamTopic(topic, "maxBytesPerTrigger" -> "1"), createDirectory())
    assert(batches.flatten.sorted == Seq(10, 11, 12, 20, 21, 22))
    assert(batches.forall(_.size <= 3))
  }

  test("Trigger.Once reads everything, whatever the rate limit") {
    val topic = createTopicName()
    sendNumbers(topic, 10 to 14)
    val writer = selectNumbers(streamTopic(topic, "maxBytesPerTrigger" -> "2")).writeStream.format("memory")
    val query = writer.queryName(createName()).trigger(Trigger.Once(): @annotation.nowarn).start()
    assert(query.awaitTermination(60000))
    assert(spark.table(query.name).as[Int].collect().toSeq == (10 to 14))
  }

  test("a watermark on `__publishTime`") {
    val topic = createTopicName()
    val Seq(publishTime) = sendAtDistinctTimes(topic, Seq(1))
    val counts = streamTopic(topic)
      .withWatermark("__publishTime", "10 seconds")
      .groupBy(window($"__publishTime", "5 seconds"))
      .count()
    val query = startMemoryQuery(counts.selectExpr("unix_millis(window.start)", "count"), outputMode = "complete")
    awaitRows(query, Seq(Row(publishTime / 5000 * 5000, 1L)))
    val maxEventTime = query.recentProgress.find(_.numInputRows > 0).get.eventTime.get("max")
    assert(java.time.Instant.parse(maxEventTime).toEpochMilli == publishTime)
  }

  test("a stream-stream self-join has one source") {
    val topic = createTopicName()
    sendNumbers(topic, 1 to 2)
    val values = selectNumbers(streamTopic(topic)).selectExpr("number", "number % 5 AS key")
    val query = startMemoryQuery(values.join(values, "key"))
    awaitRows(query, Seq(Row(1, 1, 1), Row(2, 2, 2)))
    sendNumbers(topic, Seq(6))
    awaitRows(query, Seq(Row(1, 1, 1), Row(2, 2, 2), Row(1, 1, 6), Row(1, 6, 1), Row(1, 6, 6)))
    assert(query.lastProgress.sources.length == 1)
  }

  test("a streaming write of an aggregation in update mode, by option") {
    val (source, destination, checkpoint) = (createTopicName(), createTopicName(), createDirectory())
    sendNumbers(source, Seq(1, 2, 2))
    val counts = selectNumbers(streamTopic(source)).groupBy("number").count()
    val rows = counts
      .selectExpr("'unused' AS __topic", "CAST(number AS STRING) AS __key", "CAST(count AS STRING) AS value")
    runAvailableNow(createStreamWriter(rows, "topic" -> destination).outputMode("update"), checkpoint)
    assert(receiveKeyedStrings(destination) == Seq("1" -> "1", "2" -> "2"))
  }

  test("a streaming write in complete mode appends") {
    val (source, destination, checkpoint) = (createTopic(), createTopicName(), createDirectory())
    val counts = streamTopic(source).groupBy().count().selectExpr("CAST(count AS STRING) AS value")
    for (_ <- 1 to 2) {
      sendNumbers(source, 1 to 2)
      runAvailableNow(createStreamWriter(counts, "topic" -> destination).outputMode("complete"), checkpoint)
    }
    assert(receiveStrings(destination).filter(_ != "0") == Seq("2", "4"))
  }

  test("a streaming write rejects invalid columns") {
    val (source, destination) = (createTopicName(), createTopic())
    sendNumbers(source, Seq(1))
    val invalidColumns = Seq(
      Seq("value", "1 AS __key") -> "__key",
      Seq("value", "'noon' AS __eventTime") -> "__eventTime",
      Seq("value AS __key") -> "column"
    )
    for ((columns, text) <- invalidColumns) {
      val writer = createStreamWriter(streamTopic(source).selectExpr(columns: _*), "topic" -> destination)
      assertFails(text)(runAvailableNow(writer, createDirectory()))
    }
    assert(receiveStrings(destination).isEmpty)
  }

  test("with failOnDataLoss=false a query survives the deletion of its topic during a task") {
    val topic = createTopicName()
    sendNumbers(topic, 1 to 10)
    val stream = streamTopic(topic, "failOnDataLoss" -> "false", "pollTimeoutMs" -> "1000")
    val query = stream.writeStream.foreach(new TopicDeleter(topic)).start()
    query.processAllAvailable()
    assert(query.isActive && query.recentProgress.nonEmpty)
  }

  test("with failOnDataLoss=false a copy continues after its topic is recreated") {
    val (source, destination, checkpoint) = (createTopic(), createTopicName(), createDirectory())
    for (numbers <- Seq(10 to 14, 15 to 19)) {
      deleteTopic(source)
      sendNumbers(createTopic(source), numbers)
      val strings = streamTopic(source, "failOnDataLoss" -> "false").select($"value".cast("STRING"))
      runAvailableNow(createStreamWriter(strings, "topic" -> destination), checkpoint)
    }
    assert(receiveStrings(destination) == (10 to 19).map(_.toString))
  }

  test("with failOnDataLoss=true a topic that is deleted under a pattern stops the query") {
    val (prefix, checkpoint) = (createTopicName(), createDirectory())
    def createStream() = createStreamReader("topicsPattern" -> s"$prefix-.*", "startingOffsets" -> "earliest").load()
    for (suffix <- Seq("kept", "deleted")) sendNumbers(s"$prefix-$suffix", Seq(1))
    assert(collectNewNumbers(createStream(), checkpoint) == Seq(1, 1))
    for (suffix <- Seq("kept", "deleted")) sendNumbers(s"$prefix-$suffix", Seq(2))
    deleteTopic(s"$prefix-deleted")
    assertFails("failOnDataLoss", s"$prefix-deleted")(collectNewNumbers(createStream(), checkpoint))
  }

  test("`waitingForNonExistedTopic` waits for the topic") {
    val topic = createTopicName()
    val stream = new CompletableFuture[DataFrame]
    // Unlike a pool's threads, a new thread inherits the class loader that has the jar.
    stream.completeAsync(() => streamTopic(topic, "waitingForNonExistedTopic" -> "true"), new Thread(_).start())
    assertThrows[TimeoutException](stream.get(1, TimeUnit.SECONDS))
    sendNumbers(topic, Seq(1))
    assert(collectNewNumbers(stream.get(), createDirectory()) == Seq(1))
  }

  test("the subscription is named by its options, and follows the commits") {
    val (topic, checkpoint) = (createTopic(), createDirectory())
    for (number <- 1 to 4) {
      sendNumbers(topic, Seq.fill(10)(number))
      assert(collectNewNumbers(streamTopic(topic, "subscriptionPrefix" -> "job"), checkpoint) == Seq.fill(10)(number))
    }
    val Seq(subscription) = listDurableSubscriptions(topic)
    assert(subscription.startsWith("job-"))
    val backlog = callTopicApi("GET", topic, "/stats").get("subscriptions").get(subscription).get("msgBacklog").asInt
    assert(backlog > 0 && backlog <= 21)
    Checkpoints.release(serviceUrl, s"file:$checkpoint", java.util.Map.of())
    assert(collectNewNumbers(streamTopic(topic, "predefinedSubscription" -> "named"), createDirectory()).size == 40)
    assert(listDurableSubscriptions(topic) == Seq("named"))
  }
}
