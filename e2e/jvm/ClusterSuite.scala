package colstream.e2e

import java.io.File

import org.apache.spark.{SparkEnv, TaskContext}
import org.apache.spark.sql.functions.{col, udf}

import KafkaTest._

/** Runs on a standalone master with two executors, each of which loads the native library from the jar. */
class ClusterSuite extends KafkaTest {
  import spark.implicits._

  test("each row reaches a file sink once when an executor is killed in a micro-batch") {
    val (topic, output) = (createTopic(4), createDirectory())
    val values = (0 until 4000).map(_.toString)
    send(topic, values.map(value => Message(value, partition = value.toInt % 4)))
    waitUntil(spark.sparkContext.statusTracker.getExecutorInfos.length == 3)

    val frame = readStream("kafka", "subscribe" -> topic, "maxOffsetsPerTrigger" -> "1600", "batchRows" -> "50")
    val killMarker = new File(createDirectory(), "killed")
    val describeTask = ClusterSuite.createTaskFunction(killMarker)
    val rows = frame.select(col("value"), describeTask(col("offset")).as("task"))
    val query = runAvailableNow(rows.writeStream.format("parquet").option("path", output), createDirectory())

    assert(killMarker.exists() && query.recentProgress.length == 3)
    val stored = spark.read.parquet(output)
    assert(collectValues(stored) == values.sorted)
    val tasks = stored.select("task.*").as[(String, Int)].collect().toSet
    assert(tasks.map(_._1).size >= 2 && tasks.exists(_._2 > 0), "expected several executors and a second attempt")
  }
}

object ClusterSuite {

  /** Returns a function that gives the executor's id and the task's attempt. Once, at offset 600, it halts its JVM. */
  private def createTaskFunction(killMarker: File) = udf { (offset: Long) =>
    if (offset == 600 && killMarker.createNewFile()) Runtime.getRuntime.halt(137)
    (SparkEnv.get.executorId, TaskContext.get().attemptNumber())
  }
}
