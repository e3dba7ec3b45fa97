package colstream.e2e

import java.nio.file.{Files, Paths}
import java.util.UUID
import java.util.concurrent.ConcurrentLinkedQueue

import scala.jdk.CollectionConverters._

import org.apache.spark.sql.{DataFrame, Dataset, Row, SparkSession}
import org.apache.spark.sql.streaming.{DataStreamWriter, StreamingQuery, Trigger}
import org.scalatest.Outcome
import org.scalatest.funsuite.AnyFunSuite

/** The base class of every suite. Suites share one Spark session, and each test's queries are stopped after it. */
abstract class SparkTest extends AnyFunSuite {
  val spark: SparkSession = SparkSession.active

  override def withFixture(test: NoArgTest): Outcome =
    try super.withFixture(test)
    finally spark.streams.active.foreach(_.stop())

  /** Returns a setting that pytest passed to `run_suite`. */
  def getSetting(name: String): String = SuiteRunner.settings(name)

  /** Returns a unique name for a topic, a table or a query. */
  def createName(): String = "t" + UUID.randomUUID.toString.replace("-", "").take(12)

  /** Creates an empty directory in the driver's working directory, which pytest deletes. */
  def createDirectory(): String = Files.createDirectory(Paths.get(createName())).toAbsolutePath.toString

  def waitUntil(condition: => Boolean, timeoutSeconds: Int = 60): Unit = {
    val deadline = System.nanoTime + timeoutSeconds * 1000000000L
    while (!condition) {
      assert(System.nanoTime < deadline, s"the condition was still false after $timeoutSeconds s")
      Thread.sleep(20)
    }
  }

  /** Asserts that `action` throws, and that the messages of the exception and its causes contain each of `texts`. */
  def assertFails(texts: String*)(action: => Any): String = {
    val causes = Iterator.iterate[Throwable](intercept[Exception](action))(_.getCause).takeWhile(_ != null)
    val messages = causes.map(_.getMessage).mkString("\n")
    for (text <- texts if !messages.contains(text)) fail(s"the error does not contain `$text`: $messages")
    messages
  }

  /** Runs `writer` with `Trigger.AvailableNow`, and returns the terminated query. */
  def runAvailableNow(writer: DataStreamWriter[_], checkpoint: String): StreamingQuery = {
    val query = writer.option("checkpointLocation", checkpoint).trigger(Trigger.AvailableNow()).start()
    assert(query.awaitTermination(120000), "the query did not terminate in 120 s")
    query
  }

  /** Returns the rows of each non-empty micro-batch that is available now. */
  def collectBatches(frame: DataFrame, checkpoint: String, outputMode: String = "append"): Seq[Seq[Row]] = {
    val batches = new ConcurrentLinkedQueue[Seq[Row]]
    val addBatch: (Dataset[Row], Long) => Unit = (batch, _) => batches.add(batch.collect().toSeq)
    runAvailableNow(frame.writeStream.outputMode(outputMode).foreachBatch(addBatch), checkpoint)
    batches.asScala.toSeq.filter(_.nonEmpty)
  }
}
