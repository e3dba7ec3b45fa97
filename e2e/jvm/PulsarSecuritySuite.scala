package colstream.e2e

import java.nio.file.{Files, Paths}

import scala.jdk.CollectionConverters._

import colstream.spark.Checkpoints

/** Token and TLS options, against a broker that requires authentication. */
class PulsarSecuritySuite extends PulsarTest {
  import spark.implicits._

  private val token = getSetting("token")
  private val tlsDirectory = getSetting("tls.directory")
  private val tokenOptions = Seq(
    "service.url" -> getSetting("secure.url"),
    "pulsar.client.authPluginClassName" -> "org.apache.pulsar.client.impl.auth.AuthenticationToken",
    "pulsar.client.authParams" -> s"token:$token"
  )
  private val tlsOptions = Seq(
    "service.url" -> getSetting("tls.url"),
    "pulsar.client.tlsTrustCertsFilePath" -> s"$tlsDirectory/ca.pem",
    "pulsar.client.tlsAllowInsecureConnection" -> "false",
    "pulsar.client.tlsHostnameVerificationenable" -> "true"
  )

  private def writeTopic(options: Seq[(String, String)]): String = {
    val topic = createTopicName()
    createWriter(Seq("1").toDF("value"), options: _*).option("topic", topic).save()
    topic
  }

  test("a token reads and writes, and no plan or error shows it") {
    val topic = writeTopic(tokenOptions)
    val frame = readTopic(topic, tokenOptions: _*)
    assert(collectNumbers(frame) == Seq(1))
    assert(!frame.queryExecution.toString.contains(token))
    assertFails("authentication failed")(readTopic(topic, tokenOptions.head))
    val invalidOptions = tokenOptions :+ ("pulsar.client.authParams" -> s"token:${token}x")
    assert(!assertFails("authentication failed")(readTopic(topic, invalidOptions: _*)).contains(token))
  }

  test("a stream over TLS with a token, which no checkpoint or progress report shows") {
    val options = tokenOptions ++ tlsOptions
    val adminOptions = tokenOptions.tail.map { case (name, value) => name.replace("client", "admin") -> value }
    val (topic, checkpoint) = (writeTopic(options), createDirectory())
    val destination = createTopicName()
    val stream = createStreamReader(options ++ adminOptions: _*)
      .option("topicsPattern", getShortName(topic))
      .option("startingOffsets", "earliest")
      .load()
    val query = runAvailableNow(createStreamWriter(stream, options: _*).option("topic", destination), checkpoint)
    assert(collectNumbers(readTopic(destination, options: _*)) == Seq(1))
    val files = Files.walk(Paths.get(checkpoint)).toList.asScala.filter(Files.isRegularFile(_))
    val texts = files.map(file => new String(Files.readAllBytes(file))) ++ query.recentProgress.map(_.json)
    assert(!texts.exists(_.contains(token)))
    assertFails("authentication failed")(Checkpoints.release(getSetting("secure.url"), checkpoint, java.util.Map.of()))
    Checkpoints.release(getSetting("tls.url"), checkpoint, (options.toMap - "service.url").asJava)
  }

  test("a client certificate authenticates, and an untrusted server is rejected") {
    val options = tlsOptions ++ Seq(
      "pulsar.client.authPluginClassName" -> "org.apache.pulsar.client.impl.auth.AuthenticationTls",
      "pulsar.client.authParams" -> s"tlsCertFile:$tlsDirectory/client.pem,tlsKeyFile:$tlsDirectory/client.key"
    )
    val topic = writeTopic(options)
    assert(collectNumbers(readTopic(topic, options: _*)) == Seq(1))
    val untrustedOptions = options :+ ("pulsar.client.tlsTrustCertsFilePath" -> s"$tlsDirectory/stranger.pem")
    assertFails("certificate")(readTopic(topic, untrustedOptions: _*))
  }
}
