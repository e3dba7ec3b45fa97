package colstream.e2e

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import org.apache.pulsar.client.api.Schema
import org.apache.pulsar.common.schema.{SchemaInfo, SchemaType}
import org.apache.spark.sql.{DataFrame, Row}
import org.apache.spark.sql.types._

/** Each primitive, Avro and JSON type, from the Java client to a batch read and from a batch write to it. */
class PulsarTypeSuite extends PulsarTest {
  import PulsarPrimitives.toComparable
  import PulsarRecords.orders
  import spark.implicits._

  private val mapper = new ObjectMapper

  /** Returns the JSON form of each record, as the Java client decodes it with the topic's schema. */
  private def receiveRecords(topic: String) =
    receiveMessages(topic, Schema.AUTO_CONSUME()).map(_.getValue.getNativeObject.toString).map(mapper.readTree)

  private def selectPayload(frame: DataFrame): DataFrame = frame.drop(MetadataColumns :+ "__unknown": _*)

  for (primitive <- PulsarPrimitives.all) test(s"${primitive.name} in both directions") {
    val (source, destination) = (createTopicName(), createTopicName())
    sendValues(source, primitive.schema, primitive.clientValues)
    val values = readTopic(source).select("value")
    assert(values.schema.head.dataType == primitive.dataType)
    assert(values.collect().toSeq.map(row => toComparable(row(0))) == primitive.rowValues.map(toComparable))

    val rowType = new StructType().add("any_name", primitive.dataType)
    val rows = spark.createDataFrame(primitive.rowValues.map(Row(_)).asJava, rowType)
    createWriter(rows.coalesce(1), "topic" -> destination).save()
    val received = receiveMessages(destination, primitive.schema).map(message => toComparable(message.getValue))
    assert(received == primitive.clientValues.map(toComparable))
    if (primitive.dataType != BinaryType) assert(getSchemaType(destination) == primitive.name)
  }

  for (schema <- Seq(Schema.AVRO(classOf[Order]), Schema.JSON(classOf[Order]))) {
    val format = schema.getSchemaInfo.getType.name

    test(s"$format records in both directions") {
      val topic = createTopicName()
      sendValues(topic, schema, orders)
      val frame = selectPayload(readTopic(topic))
      val expectedSchema =
        "customer STRUCT<active: BOOLEAN NOT NULL, name: STRING>, id INT NOT NULL, weight FLOAT NOT NULL"
      assert(frame.schema.sortBy(_.name) == StructType.fromDDL(expectedSchema))
      assert(frame.as[Order].collect().toSeq == orders)

      createWriter(orders.toDS().coalesce(1), "topic" -> topic).save()
      assert(getSchemaType(topic) == format)
      // The Java client omits null fields in JSON.
      val nullField = """,?"\w+":null"""
      val records = receiveRecords(topic).map(_.toString.replaceAll(nullField, "").replace("{,", "{"))
      val trees = records.map(mapper.readTree)
      assert(trees.drop(3) == trees.take(3))
    }

    test(s"$format maps, arrays and non-finite numbers are read") {
      val (topic, customer) = (createTopicName(), Customer(true, "a"))
      val shipments = Seq(
        Shipment(Float.NaN, Double.NaN, Map("" -> customer).asJava, Array(customer, Customer(false, "b"))),
        Shipment(Float.PositiveInfinity, Double.NegativeInfinity, Map.empty[String, Customer].asJava, Array()),
        Shipment(1f, 2, null, null)
      )
      val shipmentSchema = if (format == "AVRO") Schema.AVRO(classOf[Shipment]) else Schema.JSON(classOf[Shipment])
      sendValues(topic, shipmentSchema, shipments)
      val expected = Seq(
        Row(Float.NaN, Double.NaN, Map("" -> Row(true, "a")), Seq(Row(true, "a"), Row(false, "b"))),
        Row(Float.PositiveInfinity, Double.NegativeInfinity, Map(), Seq()),
        Row(1f, 2.0, null, null)
      )
      assert(readTopic(topic).select("ratio", "total", "recipients", "senders").collect().toSeq == expected)
    }
  }

  test("every column type is written as Avro that the Java client decodes, and is read back") {
    val topic = createTopicName()
    val rows = spark.sql("""
      SELECT true AS boolean, 1 AS int, 2L AS long, 1.5F AS float, 2.5D AS double, 'é' AS string, X'41' AS binary,
        DATE'1970-01-03' AS date, TIMESTAMP'1970-01-01 00:00:01.000002' AS timestamp,
        CAST(-1.23E-12 AS DECIMAL(38, 18)) AS wide, CAST(0.65 AS DECIMAL(2, 2)) AS narrow,
        array(1, NULL) AS array, array(named_struct('a', 1)) AS structs, map('k', named_struct('a', array('b'))) AS map
      UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
      UNION ALL SELECT false, 0, 0L, 0F, 0D, '', X'', NULL, NULL, 123000000, NULL, array(), array(), map()
    """)
    createWriter(rows.coalesce(1), "topic" -> topic).save()
    assert(getSchemaType(topic) == "AVRO")
    val Seq(values, nulls, _) = receiveRecords(topic)
    val expected = mapper.readTree("""{"boolean": true, "int": 1, "long": 2, "float": 1.5, "double": 2.5, "string": "é",
      "binary": "A", "date": 2, "timestamp": 1000002, "narrow": [65], "array": [1, null], "structs": [{"a": 1}],
      "map": {"k": {"a": ["b"]}}}""")
    for (field <- expected.properties.asScala) assert(values.get(field.getKey) == field.getValue, field.getKey)
    assert(nulls.elements.asScala.forall(_.isNull))
    val frame = selectPayload(readTopic(topic))
    assert(frame.schema.catalogString == rows.schema.catalogString)
    assert(frame.collect().toSeq == rows.collect().toSeq)
  }

  test("messages of an earlier schema version are read with the latest") {
    val topic = createTopicName()
    val name = """{"name": "name", "type": ["string", "null"]}"""
    val reordered = """{"name": "name", "type": ["null", "string"]}"""
    val age = """{"name": "age", "type": ["null", "int"], "default": null}"""
    val versions = Seq(name -> Seq("name" -> "a"), s"$reordered, $age" -> Seq[(String, Any)]("name" -> "b", "age" -> 7))
    for ((fields, values) <- versions) {
      val definition = s"""{"type": "record", "name": "User", "fields": [$fields]}"""
      val information = SchemaInfo.builder().name("User").schema(definition.getBytes)
      val schema = Schema.generic(information.`type`(SchemaType.AVRO).build())
      val record = schema.newRecordBuilder()
      for ((field, value) <- values) record.set(field, value)
      sendValues(topic, schema, Seq(record.build()))
    }
    assert(selectPayload(readTopic(topic)).collect().toSeq == Seq(Row("a", null), Row("b", 7)))
  }
}
