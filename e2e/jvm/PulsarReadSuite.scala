package colstream.e2e

import java.sql.Timestamp

import org.apache.pulsar.client.api.{MessageId, Schema, TypedMessageBuilder}
import org.apache.pulsar.client.impl.BatchMessageIdImpl
import org.apache.spark.sql.pulsar.JsonUtils._
import org.apache.spark.sql.types._

/** Batch reads, in the forms of pulsar-spark's manual. */
class PulsarReadSuite extends PulsarTest {
  import spark.implicits._

  test("one topic, a list and a pattern") {
    val prefix = createName()
    for (suffix <- Seq("a", "b", "c")) {
      sendKeyedStrings(s"$prefix-$suffix", Seq(s"key-$suffix" -> suffix))
    }
    val selections = Seq(
      ("topic", s"$prefix-a", "a"),
      ("topics", s"$prefix-a, $prefix-c", "ac"),
      ("topicsPattern", s"$prefix-.*", "abc"),
      ("topicsPattern", s"persistent://public/default/$prefix-[bc]", "bc"),
      ("topicsPattern", s"$prefix-none.*", "")
    )
    for ((option, value, suffixes) <- selections) {
      val df = spark.read.format("pulsar").option("service.url", serviceUrl).option(option, value).load()
      val pairs = df.selectExpr("CAST(__key AS STRING)", "CAST(value AS STRING)").as[(String, String)]
      assert(pairs.collect().toSeq.sorted == suffixes.map(suffix => (s"key-$suffix", s"$suffix")))
    }
  }

  test("metadata columns have pulsar-spark's types and the Java client's values") {
    val topic = createTopicName()
    sendNumbers(topic, Seq(1))
    val setMetadata = (message: TypedMessageBuilder[Array[Byte]], _: Array[Byte]) =>
      message.keyBytes(Array[Byte](-1, 0)).eventTime(1234).property("origin", "test")
    sendValues(topic, Schema.BYTES, Seq(Array[Byte](2), Array[Byte]()), isBatched = true, setMetadata)
    val frame = readTopic(topic)
    val metadataTypes = Seq(BinaryType, StringType, BinaryType, TimestampType, TimestampType)
    val metadataFields = MetadataColumns.zip(metadataTypes :+ MapType(StringType, StringType, valueContainsNull = true))
    assert(frame.schema.map(field => (field.name, field.dataType)) == ("value", BinaryType) +: metadataFields)
    assert(frame.schema.tail.forall(_.nullable))

    val (rows, messages) = (frame.collect().toSeq, receiveMessages(topic, Schema.BYTES))
    def getBytes(column: String) = rows.map(row => Option(row.getAs[Array[Byte]](column)).map(_.toSeq))
    assert(getBytes("value").flatten == messages.map(_.getData.toSeq))
    assert(getBytes("__key") == Seq(None, Some(Seq(-1, 0)), Some(Seq(-1, 0))))
    assert(getBytes("__messageId").flatten == messages.map(_.getMessageId.toByteArray.toSeq))
    assert(rows.map(_.getAs[String]("__topic")) == Seq.fill(3)(topic))
    assert(rows.map(_.getAs[Timestamp]("__publishTime").getTime) == messages.map(_.getPublishTime))
    assert(rows.map(_.getAs[Timestamp]("__eventTime")) == null +: Seq.fill(2)(new Timestamp(1234)))
    assert(rows.map(_.getMap[String, String](6)) == Map.empty +: Seq.fill(2)(Map("origin" -> "test")))
  }

  test("each action reads every partition to its latest message, and leaves no subscription") {
    val topic = createTopic(partitionCount = 3)
    sendNumbers(s"$topic-partition-0", 0 to 4)
    sendNumbers(s"$topic-partition-1", 5 to 9, isBatched = true)
    val frames = Seq(readTopic(topic), readTopic(topic, "startingOffsets" -> "earLiest", "ENDINGOFFSETS" -> "laTest"))
    // A second `collect` of one DataFrame reuses its plan.
    for (frame <- frames) assert(frame.collect().length == 10)
    sendNumbers(s"$topic-partition-2", 10 to 12)
    sendNumbers(s"$topic-partition-0", Seq(13))
    for (frame <- frames) assert(frame.collect().length == 14)
    assert(collectNumbers(frames.head.union(frames.head)) == (0 to 13).flatMap(Seq.fill(2)(_)))
    assert(listDurableSubscriptions(s"$topic-partition-0").isEmpty)
  }

  test("explicit offsets are inclusive, and only `latest` moves") {
    val (open, closed) = (createTopicName(), createTopicName())
    sendNumbers(open, 0 to 2)
    val ids = sendNumbers(closed, 10 to 14, isBatched = true)
    val startingOffsets = topicOffsets(Map(open -> MessageId.earliest, getShortName(closed) -> ids(1)))
    val endingOffsets = topicOffsets(Map(open -> MessageId.latest, closed -> ids(3)))
    val frame = createReader("topics" -> s"$open,$closed", "admin.url" -> adminUrl)
      .option("startingOffsets", startingOffsets)
      .option("endingOffsets", endingOffsets)
      .load()
    assert(collectNumbers(frame) == Seq(0, 1, 2, 11, 12, 13))
    sendNumbers(open, Seq(3))
    sendNumbers(closed, Seq(15))
    assert(collectNumbers(frame) == Seq(0, 1, 2, 3, 11, 12, 13))
  }

  test("`topicOffsets` takes the bytes of `__messageId`") {
    val topic = createTopicName()
    val ids = sendNumbers(topic, 0 to 2)
    val offsets = topicOffsets(Map(topic -> readTopic(topic).select("__messageId").as[Array[Byte]].collect().apply(1)))
    assert(offsets == s"""{"$topic":${ids(1).toByteArray.mkString("[", ",", "]")}}""")
    assert(collectNumbers(readTopic(topic, "startingOffsets" -> offsets, "endingOffsets" -> offsets)) == Seq(1))
  }

  test("JsonUtils parses what it formats") {
    val ids = Map("a" -> MessageId.earliest, "b" -> MessageId.latest, "c" -> new BatchMessageIdImpl(300, 2, 1, 4))
    assert(topicOffsets(topicOffsets(ids)) == ids)
    assert(topicTimes(topicTimes(Map("a" -> 1709254800000L, "b" -> -1L))) == Map("a" -> 1709254800000L, "b" -> -1L))
    assert(topics(topics(Array("a", "b"))).toSeq == Seq("a", "b"))
  }

  test("`startingTime` and `endingTime` select by publish time") {
    val topic = createTopicName()
    val times = sendAtDistinctTimes(topic, 0 to 3)
    val bounded = createReader("topic" -> topic).option("startingTime", times(1)).option("endingTime", times(3))
    assert(collectNumbers(bounded.load()) == Seq(1, 2))
    assert(collectNumbers(readTopic(topic, "startingTime" -> topicTimes(Map(topic -> times(2))))) == Seq(2, 3))
    assert(collectNumbers(readTopic(topic, "endingTime" -> s"${times(3) + 60000}")) == (0 to 3))
  }

  test("`allowDifferentTopicSchemas` reads raw bytes") {
    val (strings, integers) = (createTopicName(), createTopicName())
    sendValues(strings, Schema.STRING, Seq("a"))
    sendValues[Integer](integers, Schema.INT32, Seq(258))
    val reader = createReader("topics" -> s"$strings,$integers")
    assertFails("allowDifferentTopicSchemas")(reader.load())
    val frame = reader.option("allowDifferentTopicSchemas", true).load()
    assert(frame.selectExpr("hex(value)").as[String].collect().toSet == Set("61", "00000102"))
  }

  test("`load` rejects invalid options with an IllegalArgumentException") {
    val topic = "topic" -> createTopic()
    val invalidOptions = Seq(
      Seq(topic, "startingOffsets" -> "earliest", "startingTime" -> "1") -> "startingTime",
      Seq(topic, "failOnDataLos" -> "false") -> "failOnDataLoss",
      Seq(topic, "topics" -> "t") -> "topics",
      Seq("topics" -> "t", "topicsPattern" -> "t.*") -> "topicsPattern",
      Seq() -> "topicsPattern",
      Seq("topic" -> "") -> "topic",
      Seq("topics" -> "") -> "topics",
      Seq("topicsPattern" -> "") -> "topicsPattern"
    )
    assertOptionsRejected(invalidOptions)(createReader(_: _*).load())
  }

  test("`load` rejects options that do not suit a batch read") {
    val topic = "topic" -> createTopic()
    val invalidOptions = Seq(
      Seq(topic, "startingOffsets" -> "latest") -> "latest",
      Seq(topic, "startingOffsets" -> topicOffsets(Map(topic._2 -> MessageId.latest))) -> "latest",
      Seq(topic, "endingOffsets" -> "earliest") -> "earliest",
      Seq(topic, "endingOffsets" -> topicOffsets(Map(topic._2 -> MessageId.earliest))) -> "earliest",
      Seq(topic, "maxBytesPerTrigger" -> "1") -> "maxBytesPerTrigger"
    )
    assertOptionsRejected(invalidOptions)(createReader(_: _*).load())
  }

  test("a missing topic or `service.url` is an error") {
    assertFails("does not exist")(readTopic(createTopicName()).count())
    assertFails("service.url")(spark.read.format("pulsar").option("topic", "t").load())
  }
}
