import java.util.Map;
import org.apache.kafka.clients.admin.Admin;

/** Prints the id and the HMAC of a new delegation token. Arguments: SERVERS USER PASSWORD, for SASL PLAIN. */
void main(String[] arguments) throws Exception {
    var jaas = "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"%s\" password=\"%s\";";
    Map<String, Object> config = Map.of(
        "bootstrap.servers", arguments[0],
        "security.protocol", "SASL_PLAINTEXT",
        "sasl.mechanism", "PLAIN",
        "sasl.jaas.config", jaas.formatted(arguments[1], arguments[2]));
    try (var admin = Admin.create(config)) {
        var token = admin.createDelegationToken().delegationToken().get();
        IO.println(token.tokenInfo().tokenId() + " " + token.hmacAsBase64String());
    }
}
