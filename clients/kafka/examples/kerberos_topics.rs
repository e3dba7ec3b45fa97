//! Lists the topics of a cluster that requires Kerberos. Without a keytab, it uses the ticket of an earlier `kinit`.
//!
//! Usage: `kerberos_topics SERVERS [PRINCIPAL [KEYTAB]]`

use colstream_kafka::{ClientConfig, Consumer, KerberosConfig, Sasl, transport::Cancellation};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let servers = arguments.next().ok_or("usage: kerberos_topics SERVERS [PRINCIPAL [KEYTAB]]")?;
    let mut kerberos = KerberosConfig::default();
    kerberos.principal = arguments.next();
    kerberos.keytab = arguments.next().map(Into::into);
    let consumer = Consumer::new(&ClientConfig::new(servers).with_sasl(Sasl::Kerberos(kerberos)))?;
    for topic in consumer.list_topics(&Cancellation::default())? {
        println!("{topic}");
    }
    Ok(())
}
