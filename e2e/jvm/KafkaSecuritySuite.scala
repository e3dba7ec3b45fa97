package colstream.e2e

import java.io.ByteArrayOutputStream
import java.nio.charset.StandardCharsets.ISO_8859_1
import java.nio.file.{Files, Paths}

import scala.jdk.StreamConverters._

import org.apache.spark.sql.DataFrame

/** The SASL and TLS options of Spark's connector work, and their secrets are neither shown nor stored. */
class KafkaSecuritySuite extends KafkaTest {
  import spark.implicits._

  /** The password of the broker's users and of every key store. */
  private val Password = "secret"

  private val trustOptions =
    Map("kafka.ssl.truststore.location" -> s"${getSetting("tls")}/ca.jks", "kafka.ssl.truststore.password" -> Password)

  private def createSaslOptions(password: String) = trustOptions ++ Map(
    "kafka.bootstrap.servers" -> getSetting("kafka.sasl.tls.hosts"),
    "kafka.security.protocol" -> "SASL_SSL",
    "kafka.sasl.mechanism" -> "PLAIN",
    "kafka.sasl.jaas.config" ->
      s"""org.apache.kafka.common.security.plain.PlainLoginModule required username="alice" password="$password";"""
  )

  private val mutualTlsOptions = trustOptions ++ Map(
    "kafka.bootstrap.servers" -> getSetting("kafka.mutual.tls.hosts"),
    "kafka.security.protocol" -> "SSL",
    "kafka.ssl.keystore.location" -> s"${getSetting("tls")}/client.jks",
    "kafka.ssl.keystore.password" -> Password,
    "kafka.ssl.key.password" -> Password
  )

  private def captureOutput(action: => Unit): String = {
    val output = new ByteArrayOutputStream
    Console.withOut(output)(action)
    output.toString
  }

  private def describePlans(frame: DataFrame): Seq[String] =
    for (mode <- Seq("extended", "formatted", "cost")) yield captureOutput(frame.explain(mode))

  private def assertNoSecret(texts: Seq[String]): Unit =
    for (text <- texts) assert(text.nonEmpty && !text.contains(Password))

  for ((name, options) <- Seq("SASL over TLS" -> createSaslOptions(Password), "mutual TLS" -> mutualTlsOptions)) {
    test(s"$name reads and writes, with no secret in a plan, a progress report or a checkpoint") {
      val (input, output, checkpoint) = (createTopic(), createTopic(), createDirectory())
      Seq("a", "b").toDF("value").write.format("kafka").options(options).option("topic", input).save()

      val stream = readStream("kafka", (options + ("subscribe" -> input)).toSeq: _*).select("value")
      val writer = stream.writeStream.format("kafka").options(options).option("topic", output)
      val query = runAvailableNow(writer, checkpoint)
      val batch = read("kafka", (options + ("subscribe" -> output)).toSeq: _*).where("offset >= 0")
      assert(collectValues(batch) == Seq("a", "b"))

      assertNoSecret(describePlans(batch) ++ describePlans(stream))
      assertNoSecret(captureOutput(query.explain(extended = true)) +: query.recentProgress.map(_.json).toSeq)
      val files = Files.walk(Paths.get(checkpoint)).toScala(Seq).filter(Files.isRegularFile(_))
      assert(files.exists(_.endsWith("offsets/0")))
      assertNoSecret(Seq(files.map(Files.readString(_, ISO_8859_1)).mkString))
    }
  }

  test("a wrong password is an error that does not contain it") {
    val options = createSaslOptions(s"wrong-$Password") + ("subscribe" -> createTopic())
    assertNoSecret(Seq(assertFails("uthentication")(read("kafka", options.toSeq: _*).collect())))
  }
}
