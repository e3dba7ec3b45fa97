package colstream.e2e

import scala.collection.mutable
import scala.jdk.CollectionConverters._

import org.apache.spark.sql.{Dataset, Row}
import org.apache.spark.sql.functions.{col, collect_list, sort_array}

import KafkaTest._

/** Streams have the micro-batches and metrics of Spark's own connector, and share its checkpoints. */
class KafkaStreamOracleSuite extends KafkaTest {

  /** A query whose state is the list of all values that it has read, so a gap or a repeat shows in its result. */
  private class StatefulQuery(topic: String) {
    private val checkpoint = createDirectory()

    /** Returns each micro-batch's id and result. The micro-batch `failingBatchId` fails before it is committed. */
    def run(format: String, failingBatchId: Option[Long], options: (String, String)*): Seq[(Long, String)] = {
      val results = mutable.Buffer[(Long, String)]()
      val addBatch: (Dataset[Row], Long) => Unit = (batch, batchId) => {
        results += batchId -> batch.collect().head.getSeq[String](0).mkString
        if (failingBatchId.contains(batchId)) throw new IllegalStateException("injected failure")
      }
      val frame = readStream(format, options :+ ("subscribe" -> topic): _*)
      val values = frame.agg(sort_array(collect_list(col("value").cast("string"))))
      val writer = values.writeStream.outputMode("complete").foreachBatch(addBatch)
      if (failingBatchId.isEmpty) runAvailableNow(writer, checkpoint)
      else assertFails("injected failure")(runAvailableNow(writer, checkpoint))
      results.toSeq
    }
  }

  test("a rate limit gives the same micro-batches and lag metrics") {
    val topic = createTopic(4)
    val partitions = Seq(0) ++ Seq.fill(30)(1) ++ Seq.fill(69)(2)
    send(topic, partitions.map(partition => Message("v", partition = partition)))
    val results = for (format <- Seq(Colstream, Reference)) yield {
      val batches = mutable.Buffer[Set[Row]]()
      val addBatch: (Dataset[Row], Long) => Unit = (batch, _) => batches += batch.collect().toSet
      val frame = readStream(format, "subscribe" -> topic, "maxOffsetsPerTrigger" -> "40").select("partition", "offset")
      val progress = runAvailableNow(frame.writeStream.foreachBatch(addBatch), createDirectory()).recentProgress
      (batches, progress.toSeq.map(_.sources.head).map(source => (source.numInputRows, source.metrics.asScala.toMap)))
    }
    val ((actualBatches, actualProgress), (expectedBatches, expectedProgress)) = (results(0), results(1))
    assert(expectedBatches.size == 3 && expectedProgress.head._2("maxOffsetsBehindLatest") == "42")
    assert(actualBatches == expectedBatches)
    assert(actualProgress == expectedProgress)
  }

  test("a stream starts at the latest offsets, and waits for minOffsetsPerTrigger") {
    for (format <- Seq(Colstream, Reference)) {
      val topic = createTopic()
      sendValues(topic, "before")
      val frame = spark.readStream.format(format).options(readOptions)
        .option("subscribe", topic).option("minOffsetsPerTrigger", 4).load()
      val query = frame.writeStream.format("memory").queryName(topic).start()
      query.processAllAvailable()
      sendValues(topic, "a", "b")
      query.processAllAvailable()
      assert(collectValues(spark.table(topic)).isEmpty, format)
      sendValues(topic, "c", "d")
      waitUntil(collectValues(spark.table(topic)).nonEmpty)
      assert(collectValues(spark.table(topic)) == Seq("a", "b", "c", "d"), format)
      query.stop()
    }
  }

  test("a stateful query moves from Spark's connector to ours and back, with new partitions") {
    val topic = createTopic(2)
    val query = new StatefulQuery(topic)
    send(topic, Seq(Message("a"), Message("b", partition = 1)))
    assert(query.run(Reference, None) == Seq(0 -> "ab"))
    addPartitions(topic, 3)
    send(topic, Seq(Message("c"), Message("d", partition = 2)))
    assert(query.run(Colstream, None) == Seq(1 -> "abcd"))
    assert(query.run(Colstream, None).isEmpty)
    addPartitions(topic, 4)
    send(topic, Seq(Message("e", partition = 1), Message("f", partition = 2), Message("g", partition = 3)))
    assert(query.run(Reference, None) == Seq(2 -> "abcdefg"))
  }

  test("each connector replays the other's uncommitted last batch over the same range") {
    val topic = createTopic()
    val query = new StatefulQuery(topic)
    sendValues(topic, "a", "b", "c", "d")
    assert(query.run(Reference, Some(1), "maxOffsetsPerTrigger" -> "2") == Seq(0 -> "ab", 1 -> "abcd"))
    sendValues(topic, "e")
    assert(query.run(Colstream, Some(2)) == Seq(1 -> "abcd", 2 -> "abcde"))
    sendValues(topic, "f")
    assert(query.run(Reference, None) == Seq(2 -> "abcde", 3 -> "abcdef"))
  }

  test("an uncommitted first batch is replayed from the stored initial offsets, not from the start option") {
    val topic = createTopic()
    val query = new StatefulQuery(topic)
    sendValues(topic, "a", "b", "c")
    assert(query.run(Reference, Some(0), "startingOffsets" -> formatOffsets(topic, 1)) == Seq(0 -> "bc"))
    sendValues(topic, "d")
    assert(query.run(Colstream, None, "startingOffsets" -> "latest") == Seq(0 -> "bc", 1 -> "bcd"))
  }

  test("our own uncommitted first batch is replayed over the same range") {
    val topic = createTopic()
    val query = new StatefulQuery(topic)
    sendValues(topic, "a", "b", "c")
    assert(query.run(Colstream, Some(0), "startingOffsets" -> formatOffsets(topic, 1)) == Seq(0 -> "bc"))
    sendValues(topic, "d")
    assert(query.run(Colstream, None, "startingOffsets" -> "latest") == Seq(0 -> "bc", 1 -> "bcd"))
  }
}
