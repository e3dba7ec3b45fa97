package colstream.e2e

import scala.jdk.CollectionConverters._
import scala.util.{Random, Using}

import org.apache.kafka.common.header.internals.RecordHeader
import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.avro.functions.{from_avro, to_avro}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.functions.col

import KafkaTest._

/** Batch reads return the rows of Spark's own connector, whatever is pushed down. */
class KafkaReadOracleSuite extends KafkaTest {
  private val BaseTime = 1700000000000L
  private val prefix = createName()

  /** Three partitions of 100 messages with ascending times, tombstones, and null, empty and repeated headers. */
  private lazy val ordered = {
    val random = new Random(1)
    val headers =
      Seq(new RecordHeader("h", Array[Byte](1)), new RecordHeader("h", null), new RecordHeader("é", Array[Byte]()))
    val messages = for (index <- 0 until 300) yield {
      val value = Seq(null, "", s"é$index", s"v$index")(random.nextInt(4))
      val key = Seq(null, "", s"k$index")(random.nextInt(3))
      Message(value, key, index % 3, BaseTime + index, headers.take(random.nextInt(4)))
    }
    send(createTopic(3, s"$prefix-ordered"), messages)
    s"$prefix-ordered"
  }

  /** Two partitions with out-of-order times, and offset gaps from transaction markers and aborted records. */
  private lazy val unordered = {
    val random = new Random(2)
    val topic = createTopic(2, s"$prefix-unordered")
    Using.resource(createProducer("transactional.id" -> topic)) { producer =>
      producer.initTransactions()
      for (transaction <- 0 until 7) {
        producer.beginTransaction()
        val messages = for (index <- transaction * 30 until transaction * 30 + 30) yield {
          val timestamp = BaseTime + index + random.between(-60, 60)
          Message(s"u$index", partition = random.nextInt(2), timestamp = timestamp)
        }
        sendWith(producer, topic, messages)
        if (transaction % 3 == 1) producer.abortTransaction() else producer.commitTransaction()
      }
    }
    // The broker writes the last markers after the commit has returned.
    waitUntil(read(Reference, "subscribe" -> topic).collect().length == 150)
    topic
  }

  private def bothTopics = "subscribe" -> s"$ordered,$unordered"

  private def selectTimes(start: Long, end: Long) =
    Seq(bothTopics, "startingTimestamp" -> s"${BaseTime + start}", "endingTimestamp" -> s"${BaseTime + end}")

  private def getScan(frame: DataFrame): SparkPlan = frame.queryExecution.executedPlan.collectLeaves().head

  /** Returns how many rows the source gave to Spark when `frame` was collected. */
  private def countScannedRows(frame: DataFrame): Long = getScan(frame).metrics("numOutputRows").value

  /** Copies `frame` to the driver, where Spark evaluates filters with no source and no job. */
  private def copyLocally(frame: DataFrame): DataFrame =
    spark.createDataFrame(frame.collect().toSeq.asJava, frame.schema)

  private def formatTime(millis: Long) = s"timestamp_millis(${BaseTime + millis})"

  test("the schema is that of Spark's connector, which keeps the name `kafka`") {
    for (headers <- Seq("true", "false")) {
      val options = Seq("subscribe" -> ordered, "includeHeaders" -> headers)
      assert(read(Colstream, options: _*).schema == read(Reference, options: _*).schema)
      assert(readStream(Colstream, options: _*).schema == readStream(Reference, options: _*).schema)
    }
    assert(read(Reference, "subscribe" -> ordered).queryExecution.executedPlan.toString.contains("KafkaRelation"))
  }

  test("the same options give the same rows and the same number of tasks") {
    val subscribe = "subscribe" -> ordered
    def selectOffsets(start: Seq[Long], end: Seq[Long]) = Seq(
      subscribe,
      "startingOffsets" -> formatOffsets(ordered, start: _*),
      "endingOffsets" -> formatOffsets(ordered, end: _*)
    )
    for (options <- Seq(
        Seq("subscribe" -> s"$ordered, $unordered", "includeHeaders" -> "true"),
        Seq("subscribePattern" -> s"$prefix-.*ordered", "minPartitions" -> "9"),
        Seq("assign" -> s"""{"$ordered":[0,2],"$unordered":[1]}"""),
        Seq("SUBSCRIBE" -> unordered, "kafka.isolation.level" -> "read_uncommitted"),
        selectOffsets(Seq(5, -2, 99), Seq(9, 4, -1)),
        selectOffsets(Seq(0, 0, 0), Seq(100, 90, 10)) :+ ("maxRecordsPerPartition" -> "45"),
        selectTimes(70, 170),
        Seq(
          subscribe,
          "startingOffsetsByTimestamp" -> formatOffsets(ordered, BaseTime, BaseTime + 50, BaseTime + 200),
          "endingOffsetsByTimestamp" -> formatOffsets(ordered, BaseTime + 20, BaseTime + 5000, BaseTime + 250)
        )
      )) {
      val (actual, expected) = (read(Colstream, options: _*), read(Reference, options: _*))
      assertSameFrames(actual, expected, options)
      assert(actual.queryExecution.toRdd.getNumPartitions == expected.queryExecution.toRdd.getNumPartitions, options)
    }
  }

  test("predicates on metadata columns and limits reduce the scan") {
    val source = read(Colstream, bothTopics)
    val reference = copyLocally(read(Reference, bothTopics))
    for (predicate <- Seq(
        s"topic = '$unordered'",
        s"topic IN ('$ordered', 'absent') AND partition = 2",
        "partition IN (0, 2)",
        "offset >= 40 AND offset < 50",
        "offset = 7",
        s"topic = '$ordered' AND timestamp >= ${formatTime(250)}"
      )) {
      val (actual, expected) = (source.where(predicate), reference.where(predicate))
      assertSameFrames(actual, expected, predicate)
      assert(countScannedRows(actual) == expected.collect().length, predicate)
    }
    val limited = source.limit(3)
    assert(limited.collect().length == 3)
    assert(countScannedRows(limited) <= 3 * 5)
  }

  test("random predicates, projections and limits do not change the result") {
    val random = new Random(3)
    def choose[T](items: T*): T = items(random.nextInt(items.size))
    val unusualOffsets = Seq("-2", "-1", "30.5", Long.MaxValue.toString)
    def generateLiteral(column: String): String = column match {
      case "topic"     => s"'${choose(ordered, unordered, prefix)}'"
      case "partition" => random.between(-1, 4).toString
      case "offset"    => if (random.nextInt(6) > 0) s"${random.nextInt(120)}" else choose(unusualOffsets: _*)
      case _           => s"timestamp_micros(${(BaseTime + random.between(-70, 310)) * 1000 + choose(0, 0, 1, 999)})"
    }
    // Spark represents a list of more than 10 items as a set.
    def generateList(column: String) = Seq.fill(choose(2, 3, 12))(generateLiteral(column)).mkString(", ")
    def generatePredicate(depth: Int): String = {
      val column = choose("topic", "partition", "offset", "offset", "timestamp", "timestamp")
      val operator = choose("=", "<=>", "!=", "<", "<=", ">", ">=", ">", ">=")
      random.nextInt(if (depth == 0) 5 else 12) match {
        case 0 | 1 | 2 => s"$column $operator ${generateLiteral(column)}"
        case 3         => s"${generateLiteral(column)} $operator $column"
        case 4         => s"$column IN (${generateList(column)}${choose("", ", NULL")})"
        case 5         => s"NOT (${generatePredicate(depth - 1)})"
        case 6         => s"(${generatePredicate(depth - 1)} OR ${choose(generatePredicate(depth - 1), "key IS NULL")})"
        case _         => s"(${generatePredicate(depth - 1)} AND ${generatePredicate(depth - 1)})"
      }
    }
    val inputs = for (options <- Seq(
        Seq(bothTopics, "includeHeaders" -> "true"),
        selectTimes(40, 190) :+ ("minPartitions" -> "7")
      )) yield (read(Colstream, options: _*), copyLocally(read(Reference, options: _*)))

    val caseCount = getSetting("predicate.count").toInt
    var reducedScanCount = 0
    for (_ <- 0 until caseCount) {
      val (source, reference) = choose(inputs: _*)
      val predicate = generatePredicate(2)
      val columns = random.shuffle(source.columns.toSeq).take(random.nextInt(5)).map(col)
      val expected = collectComparable(reference.where(predicate).select(columns: _*))
      val actual = source.where(predicate).select(columns: _*)
      val clue = s"SELECT ${columns.mkString(", ")} WHERE $predicate"
      if (random.nextInt(4) == 0) {
        val limit = random.between(1, 60)
        val rows = collectComparable(actual.limit(limit))
        assert(rows.size == limit.min(expected.size) && rows.diff(expected).isEmpty, s"$clue LIMIT $limit")
      } else {
        assertSameRows(collectComparable(actual), expected, clue)
        val isScanned = getScan(actual).metrics.contains("numOutputRows")
        if (isScanned && countScannedRows(actual) < reference.collect().length) reducedScanCount += 1
      }
    }
    assert(reducedScanCount >= caseCount / 5)
  }

  test("a payload field with the name of a metadata column is not pushed down as that column") {
    val topic = createTopic()
    sendValues(topic, (0 until 10).map(index => s"""{"offset":${9 - index},"partition":5,"topic":"x"}"""): _*)
    val options = Seq("subscribe" -> topic, "valueFormat" -> "json")
    val flat = read(Colstream, options :+ ("layout" -> "flat"): _*)
    val byPayload = flat.where("offset = 1 AND partition = 5 AND topic = 'x'").select("__offset")
    assert(byPayload.collect().toSeq == Seq(Row(8L)))
    assert(read(Colstream, options: _*).where("value.offset = 1").select("offset").collect().toSeq == Seq(Row(8L)))
    val byMetadata = flat.where("__offset = 1").select("offset")
    assert(byMetadata.collect().toSeq == Seq(Row(8L)))
    assert(countScannedRows(byMetadata) == 1)
  }

  test("nested columns are pruned, and equal those of from_avro") {
    val schema = """{"type": "record", "name": "Order", "fields": [
      {"name": "id", "type": "long"},
      {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
      {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
      {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4}},
      {"name": "day", "type": {"type": "int", "logicalType": "date"}},
      {"name": "isPaid", "type": ["null", "boolean"]},
      {"name": "matrix", "type": {"type": "array", "items": {"type": "array", "items": ["null", "float"]}}},
      {"name": "customer", "type": ["null", {"type": "record", "name": "Customer", "fields": [
        {"name": "name", "type": "string"},
        {"name": "home", "type": ["null", {"type": "record", "name": "Address", "fields": [
          {"name": "city", "type": ["null", "string"]}, {"name": "zip", "type": "int"}]}]}]}]},
      {"name": "lines", "type": {"type": "array", "items": ["null", {"type": "record", "name": "Line", "fields": [
        {"name": "sku", "type": "string"}, {"name": "weight", "type": "double"}]}]}},
      {"name": "sites", "type": {"type": "map", "values": "Address"}}]}"""
    val address = "named_struct('city', IF(id % 4 = 0, NULL, concat('é', id)), 'zip', int(id))"
    val orders = spark.range(200).selectExpr(s"""named_struct(
      'id', id, 'time', timestamp_millis(id * 1000000007), 'price', CAST(id / 4 - 9 AS DECIMAL(12, 2)),
      'total', CAST((id - 99) * 1e22 AS DECIMAL(30, 4)), 'day', date_from_unix_date(int(id) - 50),
      'isPaid', IF(id % 3 = 0, NULL, id % 2 = 0), 'matrix', array_repeat(array(float(id), NULL), int(id % 3)),
      'customer', IF(id % 5 = 0, NULL, named_struct('name', string(id), 'home', IF(id % 3 = 0, NULL, $address))),
      'lines', transform(array_repeat(id, int(id % 4)), (x, i) ->
        IF(i = 1, NULL, named_struct('sku', concat('s', x + i), 'weight', x / 8))),
      'sites', IF(id % 2 = 0, map('a', $address), map())) AS value""", "id")
    val topic = createTopic(2)
    val messages = orders.select(to_avro(col("value"), schema).as("value"), col("id"))
      .selectExpr("IF(id % 17 = 0, NULL, value) AS value")
    messages.write.format(Reference).options(Map(hostOption, "topic" -> topic)).save()

    // Several batches in each task exercise the reuse of the column vectors.
    val source = read(Colstream, "subscribe" -> topic, "valueSchema" -> schema, "batchRows" -> "33")
    val raw = read(Reference, "subscribe" -> topic)
    val reference = copyLocally(raw.withColumn("value", from_avro(col("value"), schema)))
    assertSameFrames(source, reference)
    for ((expressions, scannedColumns) <- Seq(
        "value.customer.home.city" -> "value:struct<customer:struct<home:struct<city:string>>>",
        "offset; value.price; value.id" -> "value:struct<id:bigint,price:decimal(12,2)>,offset:bigint",
        "value.lines.weight" -> "value:struct<lines:array<struct<weight:double>>>",
        "value.sites['a'].zip" -> "value:struct<sites:map<string,struct<zip:int>>>",
        "1" -> ""
      )) {
      val actual = source.selectExpr(expressions.split("; ").toSeq: _*)
      assertSameFrames(actual, reference.selectExpr(expressions.split("; ").toSeq: _*), expressions)
      assert(getScan(actual).schema.catalogString == s"struct<$scannedColumns>")
    }
    for (query <- Seq[DataFrame => DataFrame](
        _.selectExpr("value IS NULL", "value.customer IS NULL", "value.customer.home.zip"),
        _.where("value.customer.home IS NOT NULL").select("value.id"),
        _.selectExpr("size(value.lines)", "map_keys(value.sites)", "VALUE.ISPAID"),
        _.selectExpr("explode(value.lines) AS line", "value.day").select("line.sku", "day"),
        // These operators keep values while the source replaces its batch.
        _.selectExpr("max(value.customer.name)", "min(value.lines)", "max_by(value.customer, value.id)"),
        _.orderBy("value.customer.name", "value.id").limit(50).select("value")
      )) assertSameFrames(query(source), query(reference))
  }
}
