package colstream.e2e

import scala.collection.immutable.ListMap
import scala.io.Source
import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}
import org.apache.spark.sql.SparkSession
import org.scalatest.{Args, DynaTags, Filter, Reporter, Suite}
import org.scalatest.events._

/** Reads one JSON request for each suite from standard input, and writes JSON events to standard output. */
object SuiteRunner {
  private val mapper = new ObjectMapper
  private val eventOutput = System.out
  private val MaxFramesPerCause = 6

  /** The settings of the current request. */
  @volatile var settings: Map[String, String] = Map.empty

  def main(arguments: Array[String]): Unit = {
    System.setOut(System.err)
    val spark = SparkSession.builder().getOrCreate()
    NoChmodFileSystem.install(spark)
    for (line <- Source.stdin.getLines()) {
      val request = mapper.readTree(line)
      try runSuite(request)
      catch { case error: Throwable => reportResult(request.get("suite").asText, None, Some(error)) }
      writeEvent("completed")
    }
    spark.stop()
    // The brokers' clients have non-daemon threads.
    sys.exit(0)
  }

  private def runSuite(request: JsonNode): Unit = {
    settings = request.get("settings").properties.asScala.map(entry => entry.getKey -> entry.getValue.asText).toMap
    val suiteClass = Class.forName(s"colstream.e2e.${request.get("suite").asText}")
    val suite = suiteClass.getConstructor().newInstance().asInstanceOf[Suite]
    val selectedNames = suite.testNames.filter(_.contains(request.get("filter").asText))
    val tags = DynaTags(Map.empty, Map(suite.suiteId -> selectedNames.map(_ -> Set("selected")).toMap))
    val reporter: Reporter = {
      case event: TestStarting  => writeEvent("started", "name" -> event.testName)
      case event: TestSucceeded => reportResult(event.testName, event.duration, None)
      case event: TestFailed    => reportResult(event.testName, event.duration, event.throwable)
      case event: TestCanceled  => reportResult(event.testName, event.duration, event.throwable)
      case _                    =>
    }
    if (selectedNames.nonEmpty) {
      suite.run(None, Args(reporter, filter = Filter(Some(Set("selected")), dynaTags = tags))).waitUntilCompleted()
    }
  }

  private def reportResult(name: String, milliseconds: Option[Long], error: Option[Throwable]): Unit = {
    val failure = error.map(formatError).orNull
    writeEvent("finished", "name" -> name, "milliseconds" -> milliseconds.getOrElse(0L), "failure" -> failure)
  }

  /** Formats each cause with its first stack frames and those of the suites. */
  private def formatError(error: Throwable): String =
    Iterator.iterate(error)(_.getCause).takeWhile(_ != null).map { cause =>
      val frames = cause.getStackTrace.toSeq.filterNot(_.getClassName.matches("(org.scalatest|scala)\\..*"))
      val suiteFrames = frames.filter(_.getClassName.startsWith("colstream.e2e"))
      val shownFrames = (frames.take(MaxFramesPerCause) ++ suiteFrames).distinct
      val testFrames = shownFrames.filterNot(_.getClassName.contains("SuiteRunner"))
      (cause.toString +: testFrames.map(_.toString)).mkString("\n  at ")
    }.mkString("\nCaused by: ")

  private def writeEvent(kind: String, fields: (String, Any)*): Unit =
    eventOutput.println(mapper.writeValueAsString((ListMap[String, Any]("event" -> kind) ++ fields).asJava))
}
