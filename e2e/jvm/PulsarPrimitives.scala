package colstream.e2e

import java.sql.Timestamp

import org.apache.pulsar.client.api.Schema
import org.apache.spark.sql.types._

/** One of Pulsar's primitive schemas, with the same values as the Java client and as a Spark row have them. */
case class PulsarPrimitive(schema: Schema[Any], dataType: DataType, clientValues: Seq[Any], rowValues: Seq[Any]) {
  def name: String = schema.getSchemaInfo.getType.name
}

object PulsarPrimitives {
  private def create(schema: Schema[_], dataType: DataType, values: Any*) =
    PulsarPrimitive(schema.asInstanceOf[Schema[Any]], dataType, values, values)

  private val days = Seq("1969-12-31", "2024-02-29").map(java.time.LocalDate.parse)

  val all: Seq[PulsarPrimitive] = Seq(
    create(Schema.BOOL, BooleanType, true, false),
    create(Schema.INT8, ByteType, Byte.MinValue, Byte.MaxValue),
    create(Schema.INT16, ShortType, Short.MinValue, 258.toShort),
    create(Schema.INT32, IntegerType, Int.MinValue, 258),
    create(Schema.INT64, LongType, Long.MaxValue, -258L),
    create(Schema.FLOAT, FloatType, 1.5f, Float.NegativeInfinity),
    create(Schema.DOUBLE, DoubleType, 0.1, Double.MinPositiveValue),
    create(Schema.STRING, StringType, "Åse 🙂", "b"),
    create(Schema.BYTES, BinaryType, Array[Byte](0, -1), Array[Byte](1)),
    create(Schema.TIMESTAMP, TimestampType, new Timestamp(1709254800123L), new Timestamp(-1000)),
    create(Schema.DATE, DateType, days.map(day => new java.util.Date(day.toEpochDay * 86400000L)): _*)
      .copy(rowValues = days.map(java.sql.Date.valueOf))
  )

  /** Returns a value that `==` compares by its content. */
  def toComparable(value: Any): Any = value match {
    case bytes: Array[Byte] => bytes.toSeq
    case _                  => value
  }
}
