package colstream.e2e

import java.nio.charset.StandardCharsets.UTF_8

import scala.jdk.CollectionConverters._
import scala.util.Using

import org.apache.kafka.clients.admin.{Admin, NewPartitions, NewTopic}
import org.apache.kafka.clients.producer.{KafkaProducer, ProducerRecord}
import org.apache.kafka.common.header.Header
import org.apache.kafka.common.serialization.ByteArraySerializer
import org.apache.spark.sql.{DataFrame, Row}

/** A suite with the Kafka broker, which it sets up through Kafka's own Java client. */
abstract class KafkaTest extends SparkTest {
  import KafkaTest._

  val hostOption: (String, String) = "kafka.bootstrap.servers" -> hosts

  /** The options of every read. Spark's connector would otherwise read aborted records, and idle for 500 ms. */
  val readOptions: Map[String, String] =
    Map(hostOption, "kafka.isolation.level" -> "read_committed", "kafka.fetch.max.wait.ms" -> "10")

  def read(format: String, options: (String, String)*): DataFrame =
    spark.read.format(format).options(readOptions ++ options).load()

  /** Returns a stream that starts at the earliest offsets, unless `options` has `startingOffsets`. */
  def readStream(format: String, options: (String, String)*): DataFrame =
    spark.readStream.format(format).options(readOptions + ("startingOffsets" -> "earliest") ++ options).load()

  def createTopic(partitionCount: Int = 1, topic: String = createName()): String = {
    admin.createTopics(List(new NewTopic(topic, partitionCount, 1.toShort)).asJava).all.get
    waitUntil(countPartitions(topic) == partitionCount)
    topic
  }

  def addPartitions(topic: String, totalCount: Int): Unit = {
    admin.createPartitions(Map(topic -> NewPartitions.increaseTo(totalCount)).asJava).all.get
    waitUntil(countPartitions(topic) == totalCount)
  }

  def deleteTopic(topic: String): Unit = {
    admin.deleteTopics(List(topic).asJava).all.get
    waitUntil(countPartitions(topic) == 0)
  }

  private def countPartitions(topic: String): Int =
    if (!admin.listTopics.names.get.contains(topic)) 0
    else admin.describeTopics(List(topic).asJava).allTopicNames.get.get(topic).partitions.size

  def send(topic: String, messages: Seq[Message], properties: (String, String)*): Unit =
    Using.resource(createProducer(properties: _*))(sendWith(_, topic, messages))

  def sendValues(topic: String, values: String*): Unit = send(topic, values.map(Message(_)))

  def collectValues(frame: DataFrame): Seq[String] =
    frame.selectExpr("CAST(value AS STRING)").collect().map(_.getString(0)).toSeq.sorted

  /** Asserts that the rows are equal in any order, and shows a few that differ. */
  def assertSameRows(actual: Seq[Row], expected: Seq[Row], clue: Any = ""): Unit = {
    val (unexpected, missing) = (actual.diff(expected), expected.diff(actual))
    if (unexpected.nonEmpty || missing.nonEmpty) {
      val counts = s"${actual.size} rows, expected ${expected.size}"
      fail(s"$clue: $counts; unexpected ${unexpected.take(3)}, missing ${missing.take(3)}")
    }
  }

  /** Asserts that the frames have the same column types and the same rows, and at least one. */
  def assertSameFrames(actual: DataFrame, expected: DataFrame, clue: Any = ""): Unit = {
    assert(actual.schema.catalogString == expected.schema.catalogString, clue)
    val expectedRows = collectComparable(expected)
    assert(expectedRows.nonEmpty, clue)
    assertSameRows(collectComparable(actual), expectedRows, clue)
  }

  /** Collects rows whose byte arrays are sequences, since an array is hashed by its identity. */
  def collectComparable(frame: DataFrame): Seq[Row] = {
    def convertValue(value: Any): Any = value match {
      case bytes: Array[Byte]             => bytes.toSeq
      case row: Row                       => Row.fromSeq(row.toSeq.map(convertValue))
      case items: scala.collection.Seq[_] => items.map(convertValue)
      case other                          => other
    }
    frame.collect().toSeq.map(convertValue(_).asInstanceOf[Row])
  }
}

object KafkaTest {
  val Colstream = "colstream-kafka"

  /** Spark's own connector, on a driver that has it. */
  val Reference = "kafka"

  final case class Message(
      value: String,
      key: String = null,
      partition: Int = 0,
      timestamp: java.lang.Long = null,
      headers: Seq[Header] = Nil
  )

  type Producer = KafkaProducer[Array[Byte], Array[Byte]]

  private lazy val hosts = SuiteRunner.settings("kafka.hosts")

  lazy val admin: Admin = Admin.create(Map[String, AnyRef]("bootstrap.servers" -> hosts).asJava)

  def createProducer(properties: (String, String)*): Producer = {
    val defaults = Map[String, AnyRef]("bootstrap.servers" -> hosts, "linger.ms" -> "1000", "retry.backoff.ms" -> "10")
    new KafkaProducer((defaults ++ properties).asJava, new ByteArraySerializer, new ByteArraySerializer)
  }

  def sendWith(producer: Producer, topic: String, messages: Seq[Message]): Unit = {
    def encodeText(text: String) = if (text == null) null else text.getBytes(UTF_8)
    val results = for (Message(value, key, partition, timestamp, headers) <- messages) yield {
      producer.send(new ProducerRecord(topic, partition, timestamp, encodeText(key), encodeText(value), headers.asJava))
    }
    producer.flush()
    results.foreach(_.get)
  }

  /** Formats the JSON of an offsets option, with one number for each partition of `topic`. */
  def formatOffsets(topic: String, numbers: Long*): String =
    numbers.zipWithIndex.map { case (number, partition) => s""""$partition":$number""" }
      .mkString(s"""{"$topic":{""", ",", "}}")
}
