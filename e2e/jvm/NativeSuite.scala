package colstream.e2e

import java.lang.reflect.InvocationTargetException

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.connector.write.DataWriter
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.types.StructType

/** Failures inside the native library. No public call can cause a panic, so these tests use reflection. */
class NativeSuite extends KafkaTest {
  private def loadClass(name: String) = Class.forName(s"colstream.spark.$name", true, getClass.getClassLoader)

  private def construct(name: String, arguments: AnyRef*): AnyRef = {
    val constructor = loadClass(name).getDeclaredConstructors.find(_.getParameterCount == arguments.size).get
    constructor.setAccessible(true)
    constructor.newInstance(arguments: _*).asInstanceOf[AnyRef]
  }

  private def invoke(name: String, methodName: String, target: AnyRef, arguments: AnyRef*): AnyRef = {
    val method = loadClass(name).getDeclaredMethods.find(_.getName == methodName).get
    method.setAccessible(true)
    try method.invoke(target, arguments: _*)
    catch { case error: InvocationTargetException => throw error.getCause }
  }

  test("a panic and a closed handle are exceptions") {
    val topic = createTopic()
    val config = construct("Config", "kafka", java.util.Map.of(hostOption._1, hostOption._2, "topic", topic))
    val factory = construct("TopicWriter$Factory", config, StructType.fromDDL("value BINARY"), Boolean.box(false))
    val handle = invoke("TopicWriter$Factory", "open", factory)
    val truncatedRow = Array[Byte](64, 0, 0, 0, 0, 0, 0, 0)
    assertFails("panic")(invoke("Native", "writeRows", null, handle, truncatedRow))
    invoke("Native", "request", null, "close", Array[AnyRef]("handle", handle))
    assertFails("is closed")(invoke("Native", "writeRows", null, handle, truncatedRow))

    // This row is not an UnsafeRow, which the writer must convert.
    val writer: DataWriter[InternalRow] = factory.asInstanceOf[StreamingDataWriterFactory].createWriter(0, 0, 0)
    writer.write(InternalRow(Array[Byte](7)))
    writer.commit()
    writer.close()
    assert(read("colstream-kafka", "subscribe" -> topic).select("value").head().getAs[Array[Byte]](0).toSeq == Seq(7))
  }

  test("a schema at the nesting limit fits the stack of a Java thread") {
    val depth = 190
    val schema = (1 to depth).foldLeft("\"long\"") { (inner, level) =>
      s"""{"type":"record","name":"R$level","fields":[{"name":"f","type":$inner},{"name":"g","type":"null"}]}"""
    }
    val topic = createTopic()
    spark.sql("SELECT X'0e' AS value").write.format("colstream-kafka").options(Map(hostOption, "topic" -> topic)).save()
    var columnNames = Seq.empty[String]
    val plan: Runnable = () => columnNames = read("colstream-kafka", "subscribe" -> topic, "valueSchema" -> schema).columns.toSeq
    // One megabyte is the JVM's default.
    val thread = new Thread(null, plan, "planner", 1 << 20)
    thread.start()
    thread.join()
    assert(columnNames.contains("value"))
    val rows = read("colstream-kafka", "subscribe" -> topic, "valueSchema" -> schema)
    assert(rows.select(col("value" + ".f" * depth)).head().getLong(0) == 7)
  }
}
