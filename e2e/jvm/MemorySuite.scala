package colstream.e2e

import java.nio.file.{Files, Paths}
import java.util.concurrent.{LinkedBlockingQueue, TimeUnit}

import scala.concurrent.{Await, Future}
import scala.concurrent.ExecutionContext.Implicits.global
import scala.concurrent.duration._
import scala.jdk.CollectionConverters._
import scala.util.Try

import org.apache.kafka.common.quota.{ClientQuotaAlteration, ClientQuotaEntity}
import org.apache.spark.TaskContext
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.functions.{col, udf}

import KafkaTest._

/** However a task ends, it releases its native threads, sockets and memory. It needs Linux's /proc. */
class MemorySuite extends KafkaTest {
  import MemorySuite._

  private val MessagesPerMegabyte = 16
  private val MaxGrowthMegabytes = 16

  /** Those of three sources: a test has at most two sets of options, and two of its tasks may overlap. */
  private val maxIdleThreadCount = 3 * Runtime.getRuntime.availableProcessors.min(4)

  private def createFilledTopic(megabytes: Int): String = {
    val topic = createTopic()
    val message = Message("x" * (1 << 16))
    send(topic, Seq.fill(megabytes * MessagesPerMegabyte)(message), "compression.type" -> "lz4")
    topic
  }

  private lazy val largeTopic = createFilledTopic(32)

  /** Waits until only the I/O threads of idle sources are left, which the jar pools for a minute. */
  private def waitForThreadsToEnd(initialThreads: Map[String, String]): Unit = {
    def isIdle(names: Iterable[String]) =
      names.forall(Set("colstream-kafka", "colstream-pool")) &&
        names.count(_ == "colstream-kafka") <= maxIdleThreadCount
    def listNewNames() = (listNativeThreads() -- initialThreads.keys).values
    withClue(listNewNames())(waitUntil(isIdle(listNewNames()), 10))
  }

  /** Returns the resident memory of the library's allocator. The JVM's own grows for minutes while it warms up. */
  private def measureNativeMegabytes(): Long = {
    var isInArena = false
    var kilobytes = 0L
    for (line <- Files.readAllLines(Paths.get("/proc/self/smaps")).asScala) line match {
      // mimalloc maps its arenas from 2 TiB up, far from the Java heap and from the system allocator.
      case MappingLine(start)  => isInArena = BigInt(start, 16) >= (2L << 40) && BigInt(start, 16) < (32L << 40)
      case AnonymousLine(size) => if (isInArena) kilobytes += size.toLong
      case _                   =>
    }
    assert(kilobytes > 0, "no mapping of mimalloc was found")
    kilobytes >> 10
  }

  private def assertMemoryIsFlat(initialMegabytes: Long): Unit = {
    val megabytes = measureNativeMegabytes()
    println(s"native memory went from $initialMegabytes MB to $megabytes MB")
    assert(megabytes - initialMegabytes < MaxGrowthMegabytes)
  }

  /** Runs `action` as a job group in the background, and returns a function that cancels it and waits for its tasks. */
  private def startJob(action: => Any): () => Unit = {
    val group = createName()
    val job = Future {
      spark.sparkContext.setJobGroup(group, group, interruptOnCancel = true)
      action
    }
    () => {
      spark.sparkContext.cancelJobGroup(group)
      assertFails("cancelled")(Await.result(job, 10.seconds))
      waitUntil(countRunningTasks() == 0, 10)
    }
  }

  private def countRunningTasks(): Int =
    Thread.getAllStackTraces.keySet.asScala.count(_.getName.startsWith("Executor task launch worker for task"))

  /** Copies `largeTopic` through `filter`, so that each task has an open reader and an open writer. */
  private def copyTopic(output: String, filter: DataFrame => DataFrame): Unit =
    filter(read("kafka", "subscribe" -> largeTopic, "batchBytes" -> s"${4 << 20}")).select("value")
      .write.format("kafka").options(Map(hostOption, "topic" -> output, "kafka.compression.type" -> "lz4")).save()

  test("cancelled, killed, failed and partly read tasks leave no thread and no memory") {
    val output = createTopic()
    def copyUntilBlocked(): Unit = copyTopic(output, _.where(blockAtOffset(col("offset"))))
    val initialThreads = listNativeThreads()
    def waitForBlockedTask(): Long = {
      val taskId = blockedTaskIds.poll(60, TimeUnit.SECONDS)
      assert(taskId != null && (listNativeThreads() -- initialThreads.keys).nonEmpty)
      taskId
    }
    def runRound(): Unit = {
      val cancelJob = startJob(copyUntilBlocked())
      assert(spark.sparkContext.killTaskAttempt(waitForBlockedTask()))
      // Spark starts a killed task again.
      waitForBlockedTask()
      cancelJob()
      assertFails("injected")(copyTopic(output, _.where("offset < 100 OR isnull(raise_error('injected'))")))
      assert(read("kafka", "subscribe" -> largeTopic).where("length(value) > 0").head(1).length == 1)
      waitForThreadsToEnd(initialThreads)
    }
    // The allocator keeps freed pages, so its size settles only after a few rounds.
    for (_ <- 0 until 3) runRound()
    val initialMegabytes = measureNativeMegabytes()
    for (_ <- 0 until getSetting("cancellation.count").toInt) runRound()
    assertMemoryIsFlat(initialMegabytes)
  }

  test("a task that waits for a throttled fetch stops when its job is cancelled") {
    val clientId = createName()
    val entity = new ClientQuotaEntity(Map(ClientQuotaEntity.CLIENT_ID -> clientId).asJava)
    val quota = new ClientQuotaAlteration(entity, List(new ClientQuotaAlteration.Op("consumer_byte_rate", 1.0)).asJava)
    admin.alterClientQuotas(List(quota).asJava).all.get
    val initialThreads = listNativeThreads()
    val cancelJob = startJob(read("kafka", "subscribe" -> largeTopic, "kafka.client.id" -> clientId).collect())
    waitUntil(Thread.getAllStackTraces.asScala.exists { case (thread, frames) =>
      thread.getName.startsWith("Executor task") && frames.headOption.exists(_.isNativeMethod) &&
      frames.head.getClassName.startsWith("colstream") && frames.exists(_.getMethodName == "next")
    })
    cancelJob()
    waitForThreadsToEnd(initialThreads)
  }

  test("a task that reads many splits holds the threads of only one") {
    val topic = createTopic()
    sendValues(topic, Seq.fill(40)("v"): _*)
    val initialCount = listNativeThreads().size
    val frame = read("kafka", "subscribe" -> topic, "minPartitions" -> "40").select(countNativeThreads()).coalesce(1)
    assert(frame.collect().map(_.getInt(0)).max - initialCount < 20)
  }

  test("native memory, threads and file descriptors are flat over the micro-batches of a stream") {
    val batchCount = getSetting("micro.batch.count").toInt
    val warmupCount = batchCount / 5
    val (input, output) = (createFilledTopic(warmupCount + batchCount), createTopic())
    val initialThreads = listNativeThreads()
    def countDescriptors() = Paths.get("/proc/self/fd").toFile.list().length

    val frame = readStream("kafka", "subscribe" -> input, "maxOffsetsPerTrigger" -> MessagesPerMegabyte.toString)
    val query = frame.select("value").writeStream.format("kafka").option("checkpointLocation", createDirectory())
      .options(Map(hostOption, "topic" -> output, "kafka.compression.type" -> "lz4")).start()
    def waitForBatches(count: Int): Unit =
      waitUntil(!query.isActive || Option(query.lastProgress).exists(_.batchId >= count - 1), 60 + batchCount)
    waitForBatches(warmupCount)
    val (initialMegabytes, initialDescriptorCount) = (measureNativeMegabytes(), countDescriptors())
    waitForBatches(warmupCount + batchCount)
    assert(query.exception.isEmpty)
    assertMemoryIsFlat(initialMegabytes)
    assert(countDescriptors() - initialDescriptorCount < 10)
    query.stop()
    waitForThreadsToEnd(initialThreads)
    assert(read("kafka", "subscribe" -> output).count() == (warmupCount + batchCount) * MessagesPerMegabyte)
  }

  if (getSetting("waits.for.idle.timeout").toBoolean) {
    test("no thread is left once the idle connections have expired") {
      assert(read("kafka", "subscribe" -> largeTopic).count() > 0 && listNativeThreads().nonEmpty)
      waitUntil(listNativeThreads().isEmpty, 80)
    }
  }
}

object MemorySuite {
  private val MappingLine = """([0-9a-f]+)-[0-9a-f]+ .*""".r
  private val AnonymousLine = """Anonymous: +(\d+) kB""".r

  /** Returns the name of each of the library's threads, by its id. */
  private def listNativeThreads(): Map[String, String] =
    Paths.get("/proc/self/task").toFile.list().flatMap { id =>
      val name = Try(Files.readString(Paths.get(s"/proc/self/task/$id/comm")).trim).toOption
      name.filter(_.startsWith("colstream")).map(id -> _)
    }.toMap

  private val countNativeThreads = udf(() => listNativeThreads().size).asNondeterministic()

  /** Tasks run in the driver's JVM, so they can report through this queue. */
  private val blockedTaskIds = new LinkedBlockingQueue[java.lang.Long]

  /** Passes 100 rows, then blocks until the task is interrupted. */
  private val blockAtOffset = udf { (offset: Long) =>
    if (offset == 100) {
      blockedTaskIds.add(TaskContext.get().taskAttemptId())
      Thread.sleep(Long.MaxValue)
    }
    true
  }
}
