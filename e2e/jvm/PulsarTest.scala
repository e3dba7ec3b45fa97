package colstream.e2e

import java.net.URI
import java.net.http.{HttpClient, HttpRequest, HttpResponse}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.concurrent.TimeUnit

import scala.jdk.CollectionConverters._
import scala.util.{Failure, Try, Using}

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import org.apache.pulsar.client.api.{Message, MessageId, PulsarClient, Schema, TypedMessageBuilder}
import org.apache.spark.sql.{DataFrame, DataFrameReader, DataFrameWriter, Dataset, Encoders, Row}
import org.apache.spark.sql.streaming.{DataStreamReader, DataStreamWriter, StreamingQuery}

object PulsarTest {
  private lazy val client = PulsarClient.builder().serviceUrl(SuiteRunner.settings("service.url")).build()
  private lazy val httpClient = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build()

  /** Calls the admin API. It is static so that tasks can call it. */
  def callAdminApi(method: String, path: String, body: String = ""): JsonNode = {
    val request = HttpRequest
      .newBuilder(URI.create(s"${SuiteRunner.settings("admin.url")}/admin/v2/$path"))
      .header("Content-Type", "application/json")
      .method(method, HttpRequest.BodyPublishers.ofString(body))
    val response = httpClient.send(request.build(), HttpResponse.BodyHandlers.ofString())
    assert(response.statusCode < 300, s"$method $path returned ${response.statusCode}: ${response.body}")
    new ObjectMapper().readTree(response.body)
  }

  def callTopicApi(method: String, topic: String, suffix: String = "", body: String = ""): JsonNode =
    callAdminApi(method, topic.replace("://", "/") + suffix, body)

  def deleteTopic(topic: String): Unit = callTopicApi("DELETE", topic, "?force=true")
}

/** Produces and checks messages with the official Java client. Topic names are full names. */
abstract class PulsarTest extends SparkTest {
  import PulsarTest._

  val serviceUrl: String = getSetting("service.url")
  val adminUrl: String = getSetting("admin.url")
  val MetadataColumns = Seq("__key", "__topic", "__messageId", "__publishTime", "__eventTime", "__messageProperties")

  def createTopicName(): String = s"persistent://public/default/${createName()}"

  def getShortName(topic: String): String = topic.stripPrefix("persistent://public/default/")

  def createTopic(topic: String = createTopicName(), partitionCount: Int = 0): String = {
    if (partitionCount == 0) callTopicApi("PUT", topic)
    else callTopicApi("PUT", topic, "/partitions", s"$partitionCount")
    topic
  }

  /** Sends `values`, as one entry if `isBatched`, and returns their ids. */
  def sendValues[T](
      topic: String,
      schema: Schema[T],
      values: Seq[T],
      isBatched: Boolean = false,
      configure: (TypedMessageBuilder[T], T) => Any = (_: TypedMessageBuilder[T], _: T) => ()
  ): Seq[MessageId] = {
    val builder = client.newProducer(schema).topic(topic).enableBatching(isBatched)
    Using.resource(builder.batchingMaxPublishDelay(1, TimeUnit.MINUTES).create()) { producer =>
      val receipts = values.toList.map { value =>
        val message = producer.newMessage().value(value)
        configure(message, value)
        message.sendAsync()
      }
      producer.flush()
      receipts.map(_.get())
    }
  }

  /** Sends each number as text with no schema. */
  def sendNumbers(topic: String, numbers: Seq[Int], isBatched: Boolean = false): Seq[MessageId] =
    sendValues(topic, Schema.BYTES, numbers.map(_.toString.getBytes(UTF_8)), isBatched)

  /** Sends pairs of a key and a value with no schema. */
  def sendKeyedStrings(topic: String, pairs: Seq[(String, String)]): Unit = {
    val keys = pairs.iterator.map(_._1)
    val values = pairs.map(_._2.getBytes(UTF_8))
    sendValues[Array[Byte]](topic, Schema.BYTES, values, configure = (message, _) => message.key(keys.next()))
  }

  /** Sends each number in a later millisecond than the one before, and returns the publish times. */
  def sendAtDistinctTimes(topic: String, numbers: Seq[Int]): Seq[Long] = {
    for (number <- numbers) {
      sendNumbers(topic, Seq(number))
      val sendTime = System.currentTimeMillis
      waitUntil(System.currentTimeMillis > sendTime)
    }
    receiveMessages(topic, Schema.BYTES).map(_.getPublishTime).takeRight(numbers.size)
  }

  /** Returns every message of a non-partitioned topic or of one partition. */
  def receiveMessages[T](topic: String, schema: Schema[T]): Seq[Message[T]] =
    Using.resource(client.newReader(schema).topic(topic).startMessageId(MessageId.earliest).create()) { reader =>
      Iterator.continually(reader).takeWhile(_.hasMessageAvailable).map(_.readNext(30, TimeUnit.SECONDS)).toList
    }

  def receiveStrings(topic: String): Seq[String] =
    receiveMessages(topic, Schema.BYTES).map(message => new String(message.getData, UTF_8)).sorted

  def receiveKeyedStrings(topic: String): Seq[(String, String)] =
    receiveMessages(topic, Schema.STRING).map(message => new String(message.getKeyBytes) -> message.getValue).sorted

  def getSchemaType(topic: String): String =
    callAdminApi("GET", topic.replace("persistent:/", "schemas") + "/schema").get("type").asText

  def listDurableSubscriptions(topic: String): Seq[String] = {
    val subscriptions = callTopicApi("GET", topic, "/stats").get("subscriptions").properties.asScala.toSeq
    subscriptions.filter(_.getValue.get("durable").asBoolean).map(_.getKey)
  }

  def createReader(options: (String, String)*): DataFrameReader =
    spark.read.format("pulsar").option("service.url", serviceUrl).options(options.toMap)

  def createStreamReader(options: (String, String)*): DataStreamReader =
    spark.readStream.format("pulsar").option("service.url", serviceUrl).options(options.toMap)

  def readTopic(topic: String, options: (String, String)*): DataFrame =
    createReader(options: _*).option("topic", topic).load()

  /** Returns a stream that starts at the earliest message, unless `options` say otherwise. */
  def streamTopic(topic: String, options: (String, String)*): DataFrame =
    createStreamReader("topic" -> topic, "startingOffsets" -> "earliest").options(options.toMap).load()

  def createWriter[T](rows: Dataset[T], options: (String, String)*): DataFrameWriter[T] =
    rows.write.format("pulsar").option("service.url", serviceUrl).options(options.toMap)

  def createStreamWriter[T](rows: Dataset[T], options: (String, String)*): DataStreamWriter[T] =
    rows.writeStream.format("pulsar").option("service.url", serviceUrl).options(options.toMap)

  /** Asserts that `action` throws an IllegalArgumentException with the expected text for each list of options. */
  def assertOptionsRejected(cases: Seq[(Seq[(String, String)], String)])(action: Seq[(String, String)] => Any): Unit = {
    val mismatches = cases.map { case (options, text) => (options, text, Try(action(options))) }.filter {
      case (_, text, Failure(error: IllegalArgumentException)) => !error.getMessage.contains(text)
      case _                                                   => true
    }
    if (mismatches.nonEmpty) fail(mismatches.mkString("options, expected text and result:\n", "\n", ""))
  }

  def startMemoryQuery(
      rows: Dataset[_],
      checkpoint: String = createDirectory(),
      outputMode: String = "append"
  ): StreamingQuery = {
    val writer = rows.writeStream.format("memory").queryName(createName()).outputMode(outputMode)
    writer.option("checkpointLocation", checkpoint).start()
  }

  /** Asserts that a query from `startMemoryQuery` has exactly the `expected` rows once it has caught up. */
  def awaitRows(query: StreamingQuery, expected: Seq[Row]): Unit = {
    def collectRows() = spark.table(query.name).collect().toSeq.sortBy(_.toString)
    // The first call can return because of a trigger that began before the last message was sent.
    waitUntil { query.processAllAvailable(); collectRows().size >= expected.size }
    assert(collectRows() == expected.sortBy(_.toString))
  }

  def selectNumbers(frame: DataFrame): DataFrame = frame.selectExpr("CAST(CAST(value AS STRING) AS INT) AS number")

  def collectNumbers(frame: DataFrame): Seq[Int] = selectNumbers(frame).as(Encoders.scalaInt).collect().toSeq.sorted

  /** Returns the sorted numbers of each non-empty micro-batch that is available now. */
  def collectNumberBatches(stream: DataFrame, checkpoint: String): Seq[Seq[Int]] =
    collectBatches(selectNumbers(stream), checkpoint).map(_.map(_.getInt(0)).sorted)

  def collectNewNumbers(stream: DataFrame, checkpoint: String): Seq[Int] =
    collectNumberBatches(stream, checkpoint).flatten.sorted
}
