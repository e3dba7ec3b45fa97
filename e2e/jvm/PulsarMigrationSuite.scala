package colstream.e2e

import java.nio.file.{Files, Path, Paths}

import scala.jdk.CollectionConverters._

import org.apache.commons.io.FileUtils
import org.apache.pulsar.client.api.{MessageId, MessageIdAdv, Schema}
import org.apache.pulsar.client.impl.MessageIdImpl

/** Resumes checkpoints that the tests write in pulsar-spark's format. PulsarSparkJobSuite resumes real ones. */
class PulsarMigrationSuite extends PulsarTest {
  private type Offsets = Map[String, MessageId]

  private def formatOffsets(offsets: Offsets): String =
    offsets.map { case (topic, id) => s""""$topic":[${id.toByteArray.mkString(",")}]""" }.mkString("{", ",", "}")

  private def writeLog(checkpoint: String, name: String, lines: String*): Path = {
    val path = Paths.get(checkpoint, name)
    Files.createDirectories(path.getParent)
    Files.writeString(path, ("v1" +: lines).mkString("\n"))
  }

  /** Writes a checkpoint with one micro-batch for each of `ends`, of which `commitCount` are committed. */
  private def writeCheckpoint(initial: Offsets, ends: Seq[Offsets], commitCount: Int): String = {
    val checkpoint = createDirectory()
    Files.writeString(Paths.get(checkpoint, "metadata"), s"""{"id":"${java.util.UUID.randomUUID}"}""")
    writeLog(checkpoint, "sources/0/0", formatOffsets(initial))
    val batchMetadata = """{"batchWatermarkMs":0,"batchTimestampMs":1,"conf":{"spark.sql.shuffle.partitions":"2"}}"""
    for ((end, batchId) <- ends.zipWithIndex) {
      writeLog(checkpoint, s"offsets/$batchId", batchMetadata, formatOffsets(end))
    }
    for (batchId <- 0 until commitCount) writeLog(checkpoint, s"commits/$batchId", """{"nextBatchWatermarkMs":0}""")
    checkpoint
  }

  private def removeBatchIndex(id: MessageId): MessageId = {
    val fields = id.asInstanceOf[MessageIdAdv]
    new MessageIdImpl(fields.getLedgerId, fields.getEntryId, fields.getPartitionIndex)
  }

  test("a committed checkpoint resumes after batched, unbatched and whole-entry ids, in empty and new topics too") {
    val prefix = createTopicName()
    val Seq(single, batched, entry, empty) = Seq("single", "batched", "entry", "empty").map(name => s"$prefix-$name")
    val end = Map(
      single -> sendNumbers(single, 10 to 12).apply(1),
      batched -> sendNumbers(batched, 20 to 22, isBatched = true).apply(1),
      entry -> removeBatchIndex(sendNumbers(entry, 30 to 32, isBatched = true).head),
      empty -> MessageId.earliest
    )
    val checkpoint = writeCheckpoint(end.map(_._1 -> MessageId.earliest), Seq(end), commitCount = 1)
    sendNumbers(entry, Seq(33))
    sendNumbers(empty, Seq(40))
    sendNumbers(s"$prefix-new", Seq(50))
    val stream = createStreamReader("topicsPattern" -> s"$prefix-.*").load()
    assert(collectNewNumbers(stream, checkpoint) == Seq(12, 22, 33, 40, 50))
    sendNumbers(single, Seq(13))
    assert(collectNewNumbers(stream, checkpoint) == Seq(13))
    assert(listDurableSubscriptions(single).size == 1)
  }

  test("an uncommitted last batch is replayed over exactly its range") {
    val topic = createTopic(partitionCount = 2)
    val (first, second) = (s"$topic-partition-0", s"$topic-partition-1")
    val (firstIds, secondIds) = (sendNumbers(first, 0 to 4), sendNumbers(second, 10 to 14, isBatched = true))
    val ends = Seq(1, 3).map(index => Map(first -> firstIds(index), second -> secondIds(index)))
    val checkpoint = writeCheckpoint(ends.head.map(_._1 -> MessageId.earliest), ends, commitCount = 1)
    assert(collectNumberBatches(streamTopic(topic), checkpoint) == Seq(Seq(2, 3, 12, 13), Seq(4, 14)))
  }

  test("an uncommitted first batch starts at the stored initial offsets") {
    val topic = createTopicName()
    val ids = sendNumbers(topic, 0 to 4)
    // pulsar-spark resolved `latest` to the last message before the query.
    val checkpoint = writeCheckpoint(Map(topic -> ids(1)), Seq(Map(topic -> ids(3))), commitCount = 0)
    assert(collectNumberBatches(createStreamReader("topic" -> topic).load(), checkpoint) == Seq(2 to 3, Seq(4)))
  }

  test("a checkpoint with only initial offsets starts there, and includes an explicit start id") {
    val topic = createTopicName()
    val ids = sendNumbers(topic, 0 to 2)
    def resume(initialId: MessageId, startingOffsets: String) = {
      val checkpoint = writeCheckpoint(Map(topic -> initialId), Seq(), commitCount = 0)
      collectNewNumbers(streamTopic(topic, "startingOffsets" -> startingOffsets), checkpoint)
    }
    assert(resume(ids(0), "latest") == (1 to 2))
    assert(resume(ids(1), formatOffsets(Map(topic -> ids(1)))) == (1 to 2))
  }

  test("a stateful query on a JSON topic keeps its state, and its sink has no `__unknown`") {
    val (topic, schema) = (createTopicName(), Schema.JSON(classOf[Order]))
    val (checkpoint, path) = (createDirectory(), createDirectory())
    def deduplicate(options: (String, String)*): Seq[Int] = {
      // The state has every payload column.
      val stream = streamTopic(topic, options: _*).drop(MetadataColumns: _*).dropDuplicates()
      runAvailableNow(stream.writeStream.format("parquet").option("path", path), checkpoint)
      val rows = spark.read.option("mergeSchema", true).parquet(path)
      assert(rows.columns.toSet == Set("id", "weight", "customer"))
      rows.select("id").collect().toSeq.map(_.getInt(0)).sorted
    }
    val lastId = sendValues(topic, schema, PulsarRecords.orders.take(1)).last
    // This option gives the columns that pulsar-spark had.
    assert(deduplicate("unknownFields" -> "fail") == Seq(1))
    replaceOffsets(checkpoint, Map(topic -> MessageId.earliest), Map(topic -> lastId))

    // The second restart finds only our offsets at the end of the log.
    for (count <- 2 to 3) {
      sendValues(topic, schema, PulsarRecords.orders.take(count))
      assert(deduplicate() == (1 to count))
    }
    sendValues(topic, Schema.BYTES, Seq("""{"id": 4, "weight": 0, "discount": 5}""".getBytes))
    assertFails("discount")(deduplicate())
  }

  /** Rewrites the source's entries in `checkpoint` in pulsar-spark's format, and keeps its state. */
  private def replaceOffsets(checkpoint: String, initial: Offsets, end: Offsets): Unit = {
    val files = Files.list(Paths.get(checkpoint, "offsets")).toList.asScala
    val (checksums, logs) = files.partition(_.toString.endsWith(".crc"))
    checksums.foreach(Files.delete)
    FileUtils.deleteDirectory(Paths.get(checkpoint, "sources").toFile)
    for (log <- logs) {
      Files.writeString(log, (Files.readAllLines(log).asScala.take(2) :+ formatOffsets(end)).mkString("\n"))
    }
    writeLog(checkpoint, "sources/0/0", formatOffsets(initial))
  }
}
