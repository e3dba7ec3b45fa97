package colstream.e2e

import java.io.File
import java.nio.file.{Files, Paths}

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import org.apache.pulsar.client.api.Schema
import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.types.DataType
import org.scalatest.BeforeAndAfterAll

/** Starts each job on the real pulsar-spark, in PulsarSparkJob.java, and finishes it on our jar. */
class PulsarSparkJobSuite extends PulsarTest with BeforeAndAfterAll {
  private val log = new File("pulsar-spark.log").getAbsoluteFile
  private lazy val job = new ProcessBuilder(getSetting("job.command").split("\n"): _*).redirectError(log).start()

  override def afterAll(): Unit = job.destroy()

  private def sendRequest(options: Seq[(String, String)], fields: (String, Any)*): String = {
    val allOptions = Map("service.url" -> serviceUrl, "admin.url" -> adminUrl) ++ options
    val request = Map[String, Any]("options" -> allOptions.asJava) ++ fields
    job.outputWriter.write(new ObjectMapper().writeValueAsString(request.asJava) + "\n")
    job.outputWriter.flush()
    Option(job.inputReader.readLine()).getOrElse(fail(s"pulsar-spark failed: see $log"))
  }

  /** A query that appends the result of `sql` to Parquet files, or in update mode only keeps its state. */
  private class Query(sql: String, outputMode: String, topic: String, start: String, isDistinct: Boolean = false) {
    private val options = Seq("topic" -> topic, "startingOffsets" -> start, "admin.url" -> adminUrl)
    val (checkpoint, path) = (createDirectory(), createDirectory())
    private val format = if (outputMode == "append") "parquet" else "noop"

    /** Processes what is available, and returns the source's schema. */
    def runOnPulsarSpark(): DataType = {
      val fields = Seq("sql" -> sql, "checkpoint" -> checkpoint, "outputMode" -> outputMode, "format" -> format)
      val droppedColumns = if (isDistinct) MetadataColumns.toArray else null
      DataType.fromJson(sendRequest(options, fields ++ Seq("path" -> path, "droppedColumns" -> droppedColumns): _*))
    }

    def createStream(): DataFrame = {
      val source = createStreamReader(options: _*).load()
      (if (isDistinct) source.drop(MetadataColumns: _*).dropDuplicates() else source).createOrReplaceTempView("source")
      spark.sql(sql)
    }

    def runOnColstream(): DataFrame = {
      runAvailableNow(createStream().writeStream.format(format).option("path", path), checkpoint)
      spark.read.parquet(path)
    }

    /** Leaves the last micro-batch as a crash before the sink's commit does. */
    def deleteLastCommit(): Unit = {
      val batchId = new File(checkpoint, "commits").list().flatMap(_.toIntOption).max
      for (directory <- Seq(s"$checkpoint/commits", s"$path/_spark_metadata")) {
        for (name <- Seq(s"$batchId", s".$batchId.crc")) Files.delete(Paths.get(directory, name))
      }
    }
  }

  for (isBatched <- Seq(false, true); isCommitted <- Seq(true, false)) {
    test(s"a copy has each row once (batched: $isBatched, last batch committed: $isCommitted)") {
      val topic = createTopic(partitionCount = 3)
      def send(numbers: Seq[Int], partitionCount: Int): Unit = for (partition <- 0 until partitionCount) {
        sendNumbers(s"$topic-partition-$partition", numbers.filter(_ % partitionCount == partition), isBatched)
      }
      val query = new Query("SELECT * FROM source", "append", topic, "earliest")
      send(0 to 5, partitionCount = 2)
      query.runOnPulsarSpark()
      send(6 to 11, partitionCount = 2)
      query.runOnPulsarSpark()
      if (!isCommitted) query.deleteLastCommit()
      send(12 to 17, partitionCount = 3)
      assert(collectNumbers(query.runOnColstream()) == (0 to 17))
    }
  }

  for ((start, expected) <- Seq("earliest" -> (0 to 5), "latest" -> (3 to 5))) {
    test(s"an uncommitted first batch from `$start`") {
      val topic = createTopicName()
      sendNumbers(topic, 0 to 2)
      val query = new Query("SELECT * FROM source", "append", topic, start)
      query.runOnPulsarSpark()
      query.deleteLastCommit()
      sendNumbers(topic, 3 to 5)
      assert(collectNumbers(query.runOnColstream()) == expected)
    }
  }

  test("an aggregation continues from its state") {
    val topic = createTopicName()
    sendValues(topic, Schema.AVRO(classOf[Order]), PulsarRecords.orders)
    val sql = "SELECT id, count(*), max(customer.name) FROM source GROUP BY id"
    val query = new Query(sql, "update", topic, "earliest")
    query.runOnPulsarSpark()
    sendValues(topic, Schema.AVRO(classOf[Order]), Seq(Order(1, 0, null)))
    assert(collectBatches(query.createStream(), query.checkpoint, "update").flatten == Seq(Row(1, 2L, "Åse")))
  }

  private def testDeduplication[T](schema: Schema[T], values: Seq[T]): Unit =
    test(s"a deduplication of whole ${schema.getSchemaInfo.getType} rows keeps its columns and its state") {
      val topic = createTopicName()
      sendValues(topic, schema, values.init)
      val query = new Query("SELECT * FROM source", "append", topic, "earliest", isDistinct = true)
      val originalSchema = query.runOnPulsarSpark()
      sendValues(topic, schema, values)
      assert(query.runOnColstream().count() == values.size)
      assert(!spark.read.option("mergeSchema", true).parquet(query.path).columns.contains("__unknown"))
      assert(streamTopic(topic).drop("__unknown").schema.catalogString == originalSchema.catalogString)
    }

  testDeduplication(Schema.AVRO(classOf[Order]), PulsarRecords.orders)
  testDeduplication(Schema.JSON(classOf[Order]), PulsarRecords.orders)
  testDeduplication(Schema.STRING, Seq("a", "b"))
  testDeduplication(Schema.BYTES, Seq(Array[Byte](1), Array[Byte](2)))

  test("a key goes to the same partition, and the records of both writers share a topic") {
    val topic = createTopic(partitionCount = 3)
    val sql = s"SELECT '$topic' __topic, concat('user-', id) __key, id, IF(id > 0, 'a', NULL) note FROM range(24)"
    sendRequest(Seq(), "sql" -> sql)
    createWriter(spark.sql(sql)).save()
    for (partition <- 0 to 2) {
      val messages = receiveMessages(s"$topic-partition-$partition", Schema.BYTES)
      val contents = messages.map(message => (message.getKey, message.getData.toSeq))
      val (original, ours) = contents.splitAt(contents.size / 2)
      assert(original.nonEmpty && original.toSet == ours.toSet)
    }
  }
}
