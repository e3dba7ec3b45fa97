package colstream.e2e

import scala.beans.BeanProperty

// Pulsar's JSON schema serializes bean properties, and its Avro schema the fields.
case class Customer(@BeanProperty active: Boolean, @BeanProperty name: String)
case class Order(@BeanProperty id: Int, @BeanProperty weight: Float, @BeanProperty customer: Customer)
case class Shipment(
    @BeanProperty ratio: Float,
    @BeanProperty total: Double,
    @BeanProperty recipients: java.util.Map[String, Customer],
    @BeanProperty senders: Array[Customer]
)

object PulsarRecords {
  val orders = Seq(Order(1, 1.5f, Customer(true, "Åse")), Order(2, -2f, Customer(false, null)), Order(3, 0f, null))
}
