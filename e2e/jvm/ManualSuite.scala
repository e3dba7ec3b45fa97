package colstream.e2e

import java.io.ByteArrayOutputStream
import java.nio.charset.StandardCharsets.UTF_8

import scala.reflect.runtime.currentMirror
import scala.tools.reflect.ToolBox

import org.apache.spark.sql.Row

/** Runs the examples that pytest has taken from the manual. */
class ManualSuite extends SparkTest {
  test("the Scala job") {
    val toolBox = currentMirror.mkToolBox()
    val output = new ByteArrayOutputStream
    Console.withOut(output)(toolBox.eval(toolBox.parse(getSetting("scala") + "\nOrders.main(Array.empty)")))
    assert(output.toString(UTF_8).contains("|  2|Boston|"))
  }

  test("the SQL statements") {
    val results = getSetting("sql").split(";").filterNot(_.isBlank).map(spark.sql(_).collect().toSet)
    assert(results.last == Set(Row("Zürich", 1L), Row("Boston", 1L)))
  }
}
