package colstream.e2e

import java.sql.Timestamp

import org.apache.pulsar.client.api.Schema
import org.apache.spark.sql.{Column, DataFrame, Row}
import org.apache.spark.sql.execution.datasources.v2.BatchScanExec
import org.apache.spark.sql.functions.{col, lit}

/** Tables, column pruning and pushdown. */
class PulsarSqlSuite extends PulsarTest {
  import spark.implicits._

  private def getScan(frame: DataFrame): BatchScanExec =
    frame.queryExecution.sparkPlan.collectFirst { case scan: BatchScanExec => scan }.get

  /** Returns the numbers in `frame`, and the number of rows that its scan produced. */
  private def collectWithScanCount(frame: DataFrame): (Seq[Int], Long) = {
    val numbers = selectNumbers(frame)
    val rows = numbers.collect().toSeq.map(_.getInt(0)).sorted
    val scan = numbers.queryExecution.executedPlan.collectFirst { case scan: BatchScanExec => scan }.get
    (rows, scan.metrics("numOutputRows").value)
  }

  private def createTable(topic: String, columns: String = ""): String = {
    val table = createName()
    spark.sql(s"CREATE TABLE $table $columns USING pulsar OPTIONS ('service.url' '$serviceUrl', topic '$topic')")
    table
  }

  test("CREATE TABLE, SELECT and INSERT INTO") {
    val topic = createTopicName()
    sendValues(topic, Schema.STRING, Seq("a"))
    val table = createTable(topic)
    assert(spark.table(table).columns.toSeq == "value" +: MetadataColumns)
    spark.sql(s"INSERT INTO $table (value, __key) VALUES ('b', CAST('k' AS BINARY))")
    val messages = receiveMessages(topic, Schema.STRING)
    assert(messages.map(_.getValue) == Seq("a", "b"))
    assert(new String(messages.last.getKeyBytes) == "k")
    assert(spark.sql(s"SELECT value FROM $table").as[String].collect().toSeq == Seq("a", "b"))
    assertFails()(spark.sql(s"INSERT OVERWRITE $table (value) VALUES ('c')"))
    spark.sql(s"DROP TABLE $table")
    assert(receiveStrings(topic) == Seq("a", "b"))
  }

  test("INSERT INTO copies records between tables, and a table can be streamed") {
    val (source, destination) = (createTopicName(), createTopicName())
    for (topic <- Seq(source, destination)) sendValues(topic, Schema.AVRO(classOf[Order]), PulsarRecords.orders)
    val (sourceTable, destinationTable) = (createTable(source), createTable(destination))
    spark.sql(s"INSERT INTO $destinationTable SELECT * FROM $sourceTable WHERE id > 1")
    val stream = spark.readStream.option("startingOffsets", "earliest").table(destinationTable)
    assert(collectBatches(stream.select("id"), createDirectory()).flatten == Seq(1, 2, 3, 2, 3).map(Row(_)))
    assert(receiveMessages(source, Schema.BYTES).size == 3)
  }

  test("a table with a column list creates its topic on the first insert") {
    val topic = createTopicName()
    val table = createTable(topic, "(id BIGINT, city STRING)")
    spark.sql(s"INSERT INTO $table VALUES (1, 'Zürich'), (2, NULL)")
    assert(spark.table(table).orderBy("id").collect().toSeq == Seq(Row(1L, "Zürich"), Row(2L, null)))
    assert(getSchemaType(topic) == "AVRO")
  }

  test("a temporary view") {
    val (topic, view) = (createTopicName(), createName())
    sendNumbers(topic, 1 to 2)
    spark.sql(s"CREATE TEMPORARY VIEW $view USING pulsar OPTIONS ('service.url' '$serviceUrl', topic '$topic')")
    assert(collectNumbers(spark.table(view)) == (1 to 2))
  }

  test("pruning of nested columns keeps the rows") {
    for (schema <- Seq(Schema.AVRO(classOf[Order]), Schema.JSON(classOf[Order]))) {
      val topic = createTopicName()
      sendValues(topic, schema, PulsarRecords.orders)
      val frame = readTopic(topic)
      val pruned = frame.select($"__topic", $"customer.name", $"id")
      assert(pruned.collect().toSeq == Seq(Row(topic, "Åse", 1), Row(topic, null, 2), Row(topic, null, 3)))
      val scannedTypes = getScan(pruned).output.map(column => column.name -> column.dataType.simpleString).toMap
      assert(scannedTypes == Map("id" -> "int", "customer" -> "struct<name:string>", "__topic" -> "string"))
      assert(getScan(pruned).supportsColumnar)
      val flags = frame.where($"customer".isNotNull).select("customer.active").as[Boolean]
      assert(flags.collect().toSeq == Seq(true, false))
      assert(frame.count() == 3)
    }
  }

  test("pushdown of topic, time and limit keeps the rows and reads fewer") {
    val topic = createTopic(partitionCount = 2)
    val (first, second) = (s"$topic-partition-0", s"$topic-partition-1")
    val times = sendAtDistinctTimes(first, 0 to 3) ++ sendAtDistinctTimes(second, 4 to 7)
    val frame = readTopic(topic)
    val time = col("__publishTime")
    def getTime(index: Int, microseconds: Int = 0): Column =
      lit(Timestamp.from(java.time.Instant.ofEpochMilli(times(index)).plusNanos(microseconds * 1000L)))

    val pushedFilters = Seq(
      ($"__topic" === second) -> (4 to 7),
      $"__topic".isin(first, "other") -> (0 to 3),
      (time >= getTime(2) && time < getTime(6)) -> (2 to 5),
      (time > getTime(2) && time <= getTime(6)) -> (3 to 6),
      (time >= getTime(2, 1) && time < getTime(6, 1)) -> (3 to 6),
      (time === getTime(5)) -> Seq(5),
      ($"__topic" === topic) -> Seq()
    )
    for ((filter, expected) <- pushedFilters) withClue(filter) {
      val (numbers, scanCount) = collectWithScanCount(frame.where(filter))
      assert(numbers == expected)
      assert(scanCount < 8)
    }
    assert(collectNumbers(frame.where($"__topic" === first || time >= getTime(7))) == Seq(0, 1, 2, 3, 7))
    assert(collectNumbers(frame.where($"__topic" =!= first)) == (4 to 7))
    assert(collectNumbers(readTopic(second).where($"__topic" === second)) == (4 to 7))
    assert(collectNumbers(readTopic(topic, "startingTime" -> s"${times(3)}").where(time >= getTime(1))) == (3 to 7))

    val (limited, scanCount) = collectWithScanCount(frame.limit(2))
    assert(limited.distinct.size == 2 && scanCount <= 4)
    assert(collectNumbers(frame.where("CAST(value AS STRING) = '7'").limit(1)) == Seq(7))
    assert(collectNumbers(frame.where(time > getTime(6)).limit(1)) == Seq(7))
  }
}
