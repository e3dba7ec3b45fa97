//! The conversion of Java's and librdkafka's properties to typed configuration.

#![cfg(feature = "java-properties")]

use std::time::{Duration, Instant};

use colstream_kafka::{
    Acks, ClientConfig, Compression, ErrorKind, IsolationLevel, Partitioner, ProduceConfig, Result, Role, Sasl,
    ScramHash,
    properties::{self, Options},
    transport::{TlsConfig, TokenSource},
};

const SASL_SSL: &str = "security.protocol=SASL_SSL";
const OAUTH: &str = "security.protocol=SASL_SSL & sasl.mechanism=OAUTHBEARER";
const YEAR: Duration = Duration::from_hours(365 * 24);

/// `properties` is a list of `name=value` separated by ` & `.
fn apply(mut config: ClientConfig, role: Role, properties: &str) -> Result<ClientConfig> {
    let pairs = properties.split(" & ").map(|pair| pair.split_once('=').unwrap());
    let pairs = pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    properties::apply(Options::from_properties("kafka.", pairs), role, &mut config)?;
    Ok(config)
}

fn make_config() -> ClientConfig {
    ClientConfig::new("127.0.0.1:9092")
}

fn parse_consumer(properties: &str) -> ClientConfig {
    let config = apply(make_config(), Role::Consumer, properties).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    config
}

fn parse_producer(properties: &str) -> ProduceConfig {
    apply(make_config(), Role::Producer, properties).unwrap().produce
}

/// Each case is a list of properties, which follows `prefix`, and a substring of the expected error.
fn check_errors(role: Role, prefix: &str, cases: &[(&str, &str)]) {
    for (properties, expected) in cases {
        let error = apply(make_config(), role, &format!("{prefix} & {properties}")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{properties}: {error}");
        assert!(error.to_string().contains(expected), "{properties}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{properties}: {error:?}");
    }
}

#[test]
fn connection_properties_apply_under_the_names_of_both_clients() {
    for properties in [
        "request.timeout.ms=7 & send.buffer.bytes=100 & receive.buffer.bytes=200",
        "socket.timeout.ms=7 & socket.send.buffer.bytes=100 & socket.receive.buffer.bytes=200",
    ] {
        let config = parse_consumer(properties);
        assert_eq!(config.request_timeout.as_millis(), 7);
        assert_eq!((config.send_buffer_bytes, config.receive_buffer_bytes), (Some(100), Some(200)));
    }
    let config = parse_consumer(
        "bootstrap.servers=127.0.0.1:1 & CLIENT.ID= app  & default.api.timeout.ms=1001 & connections.max.idle.ms=2 \
        & socket.connection.setup.timeout.ms=3",
    );
    assert_eq!((config.bootstrap_servers.as_str(), config.client_id.as_str()), ("127.0.0.1:1", "app"));
    let timeouts = [config.retry_timeout, config.max_idle_time, config.connect_timeout];
    assert_eq!(timeouts, [1001, 2, 3].map(Duration::from_millis));
}

#[test]
fn the_initial_backoff_is_positive_and_at_most_the_maximum() {
    for (properties, expected) in [
        ("retry.backoff.ms=100 & retry.backoff.max.ms=900", (100, 900)),
        ("retry.backoff.ms=5000", (5000, 5000)),
        ("retry.backoff.ms=5000 & retry.backoff.max.ms=300", (300, 300)),
        ("retry.backoff.ms=0 & retry.backoff.max.ms=0", (1, 1)),
    ] {
        let backoff = parse_consumer(properties).backoff;
        assert_eq!((backoff.initial_backoff.as_millis(), backoff.max_backoff.as_millis()), expected, "{properties}");
    }
}

#[test]
fn special_values_select_the_default_or_no_limit() {
    for value in ["-1", "0"] {
        let config = parse_consumer(&format!("send.buffer.bytes={value} & connections.max.idle.ms={value}"));
        assert_eq!(config.send_buffer_bytes, None);
        assert!(config.max_idle_time > YEAR);
    }
    let config = parse_producer(
        "message.timeout.ms=0 & topic.metadata.refresh.interval.ms=-1 & max.block.ms=9223372036854775807 \
        & retries=9223372036854775807 & batch.size=0",
    );
    for duration in [config.delivery_timeout, config.metadata_max_age, config.max_block_time.unwrap()] {
        assert!(duration > YEAR && Instant::now().checked_add(duration).is_some());
    }
    assert_eq!((config.max_retries, config.batch_bytes), (u32::MAX, 1));
}

#[test]
fn blank_and_ignored_properties_leave_the_defaults() {
    let properties = "client.id= & acks=  & linger.ms= & fetch.max.bytes= & transactional.id= & partitioner.class= \
        & interceptor.classes= & session.timeout.ms=45000 & client.dns.lookup=use_all_dns_ips & debug=all \
        & confluent.monitoring.interceptor.topic=t & config.providers=file & config.providers.file.class=a.B";
    for role in [Role::Consumer, Role::Producer] {
        assert_eq!(format!("{:?}", apply(make_config(), role, properties).unwrap()), format!("{:?}", make_config()));
    }
}

#[test]
fn the_properties_of_the_other_role_have_no_effect() {
    for (role, properties) in [
        (Role::Consumer, "acks=0 & partitioner.class=my.Own & value.serializer=a.B & message.max.bytes=1000"),
        (Role::Producer, "auto.offset.reset=earliest & enable.auto.commit=true & key.deserializer=a.B & check.crcs=0"),
    ] {
        assert_eq!(format!("{:?}", apply(make_config(), role, properties).unwrap()), format!("{:?}", make_config()));
    }
}

#[test]
fn fetch_properties_apply() {
    let config = parse_consumer("isolation.level=read_uncommitted & check.crcs=0").fetch;
    assert_eq!((config.isolation_level, config.verifies_checksums), (IsolationLevel::ReadUncommitted, false));
    for (properties, expected) in [
        ("fetch.max.bytes=5000 & max.partition.fetch.bytes=1000", (5000, 1000, 256 << 20)),
        ("fetch.message.max.bytes=10000000", (10_000_000, 10_000_000, 256 << 20)),
        ("receive.message.max.bytes=2000", (1000, usize::MAX, 2000)),
        ("fetch.max.bytes=300000000", (300_000_000, usize::MAX, 600_000_000)),
        ("fetch.max.bytes=2147483647", (1 << 29, usize::MAX, 1 << 30)),
    ] {
        let config = parse_consumer(properties).fetch;
        assert_eq!((config.max_bytes, config.max_partition_bytes, config.max_receive_bytes), expected, "{properties}");
    }
}

#[test]
fn produce_properties_apply_under_the_names_of_both_clients() {
    for properties in [
        "acks=1 & retries=3 & max.in.flight.requests.per.connection=2 & max.request.size=5000 & buffer.memory=2048 \
        & linger.ms=0.5 & delivery.timeout.ms=70 & metadata.max.age.ms=80 & compression.type=zstd \
        & compression.zstd.level=9",
        "request.required.acks=1 & message.send.max.retries=3 & max.in.flight=2 & message.max.bytes=5000 \
        & queue.buffering.max.kbytes=2 & queue.buffering.max.ms=0.5 & topic.message.timeout.ms=70 \
        & topic.metadata.refresh.interval.ms=80 & compression.codec=zstd & compression.level=9",
    ] {
        let config = parse_producer(properties);
        assert_eq!((config.acks, config.max_retries, config.max_in_flight), (Acks::Leader, 3, 2));
        assert_eq!((config.max_request_bytes, config.buffer_bytes), (5000, 2048));
        let durations = [config.linger, config.delivery_timeout, config.metadata_max_age];
        assert_eq!(durations, [500, 70_000, 80_000].map(Duration::from_micros));
        assert_eq!((config.compression, config.compression_level), (Compression::Zstd, Some(9)));
    }
    let config = parse_producer("batch.size=16384 & max.block.ms=0 & allow.auto.create.topics=false");
    assert_eq!((config.batch_bytes, config.max_block_time), (16384, Some(Duration::ZERO)));
    assert!(!config.creates_topics);
    let config = apply(make_config().with_transactional_id("t"), Role::Producer, "transaction.timeout.ms=9").unwrap();
    assert_eq!(config.produce.transaction.unwrap().timeout.as_millis(), 9);
}

#[test]
fn a_compression_level_applies_only_to_its_codec() {
    for (properties, expected) in [
        ("compression.type=gzip & compression.gzip.level=2 & compression.zstd.level=3", Some(2)),
        ("compression.type=gzip & compression.gzip.level=-1", None),
        ("compression.type=zstd & compression.zstd.level=-1", Some(-1)),
        ("compression.type=zstd & compression.codec=inherit & compression.zstd.level=4", Some(4)),
        ("compression.type=zstd & compression.level=-1", None),
        ("compression.type=lz4 & compression.lz4.level=9 & compression.level=9", None),
    ] {
        assert_eq!(parse_producer(properties).compression_level, expected, "{properties}");
    }
}

#[test]
fn a_conflicting_setting_disables_idempotence_unless_it_is_explicit() {
    for (properties, expected) in [
        ("acks=all & retries=1 & max.in.flight=5", true),
        ("acks=1", false),
        ("retries=0", false),
        ("max.in.flight=6", false),
        ("enable.idempotence=false", false),
        ("acks=1 & enable.idempotence=true", true),
    ] {
        assert_eq!(parse_producer(properties).is_idempotent, expected, "{properties}");
    }
}

#[test]
fn the_partitioner_is_selected_by_the_names_of_both_clients() {
    for (properties, expected) in [
        (
            "partitioner.class=org.apache.kafka.clients.producer.internals.DefaultPartitioner",
            Partitioner::Murmur2Random,
        ),
        ("partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner", Partitioner::Random),
        ("partitioner.ignore.keys=true", Partitioner::Random),
        ("partitioner=consistent_random & partitioner.ignore.keys=false", Partitioner::ConsistentRandom),
        ("topic.partitioner=fnv1a", Partitioner::Fnv1a),
    ] {
        assert_eq!(parse_producer(properties).partitioner, expected, "{properties}");
    }
}

#[test]
fn user_credentials_come_from_the_login_module_or_from_librdkafkas_names() {
    for credentials in [
        r#"sasl.mechanism=scram-sha-512 & sasl.jaas.config=a.ScramLoginModule required username="alice" password=" hunter2";"#,
        "sasl.mechanisms=SCRAM-SHA-512 & sasl.username=alice & sasl.password= hunter2",
    ] {
        let sasl = parse_consumer(&format!("{SASL_SSL} & {credentials}")).sasl.unwrap();
        assert_eq!(sasl.mechanism(), "SCRAM-SHA-512");
        assert_eq!(sasl.user_credentials(), Some(("alice", &" hunter2".into())));
    }
}

#[test]
fn tokenauth_selects_a_delegation_token() {
    let module = r#"a.ScramLoginModule required username="id" password="hunter2" tokenauth="true";"#;
    let config = parse_consumer(&format!("{SASL_SSL} & sasl.mechanism=SCRAM-SHA-256 & sasl.jaas.config={module}"));
    let Some(Sasl::DelegationToken { hash: ScramHash::Sha256, token_id, hmac }) = config.sasl else { panic!() };
    assert_eq!((token_id.as_str(), hmac.expose()), ("id", "hunter2"));
}

#[test]
fn both_forms_of_msk_iam_are_recognized() {
    let config = parse_consumer(&format!(
        "{SASL_SSL} & sasl.mechanism=AWS_MSK_IAM \
        & sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler \
        & sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required awsRoleArn=\"arn:aws:iam::1:role/r\" \
        awsRoleSessionName=s awsRoleExternalId=e awsStsRegion=r awsRoleAccessKeyId=id awsRoleSecretAccessKey=hunter2;"
    ));
    let Some(Sasl::AwsMskIam(aws)) = config.sasl else { panic!() };
    let role = [aws.role_arn, aws.role_session_name, aws.role_external_id, aws.sts_region].map(Option::unwrap);
    assert_eq!(role, ["arn:aws:iam::1:role/r", "s", "e", "r"]);
    assert_eq!(aws.credentials.unwrap().secret_access_key.expose(), "hunter2");

    let handler = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let config = parse_consumer(&format!(
        "{OAUTH} & sasl.login.callback.handler.class={handler} & sasl.client.callback.handler.class={handler} \
        & sasl.jaas.config=a.OAuthBearerLoginModule required awsProfileName=p awsRegion=r;"
    ));
    let Some(Sasl::AwsOAuthBearer(aws)) = config.sasl else { panic!() };
    assert_eq!([aws.profile, aws.region].map(Option::unwrap), ["p", "r"]);
}

#[test]
fn oauth_properties_apply_under_the_names_of_both_clients() {
    for properties in [
        "sasl.jaas.config=a.OAuthBearerLoginModule required clientId=a clientSecret=hunter2 scope=s extension_x=1 extension_y=2;",
        "sasl.oauthbearer.method=OIDC & sasl.oauthbearer.client.id=a & sasl.oauthbearer.client.secret=hunter2 \
        & sasl.oauthbearer.scope=s & sasl.oauthbearer.extensions=x=1, y=2",
    ] {
        let config = parse_consumer(&format!(
            "{OAUTH} & sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1 & sasl.oauthbearer.header.urlencode=true & {properties}"
        ));
        let Some(Sasl::OAuthBearer { tokens: TokenSource::OAuth(oauth), extensions }) = config.sasl else { panic!() };
        assert_eq!((oauth.scope.as_deref(), oauth.encodes_credentials), (Some("s"), true));
        assert_eq!(extensions, [("x".to_owned(), "1".to_owned()), ("y".to_owned(), "2".to_owned())]);
    }
}

#[cfg(feature = "gssapi")]
#[test]
fn kerberos_properties_apply_under_the_names_of_both_clients() {
    for properties in [
        "sasl.jaas.config=a.Krb5LoginModule required useKeyTab=true keyTab=k principal=p serviceName=s;",
        "sasl.kerberos.keytab=k & sasl.kerberos.principal=p & sasl.kerberos.service.name=s",
    ] {
        let Some(Sasl::Kerberos(config)) = parse_consumer(&format!("{SASL_SSL} & {properties}")).sasl else { panic!() };
        assert_eq!([config.principal, config.service_name].map(Option::unwrap), ["p", "s"]);
        assert_eq!(config.keytab, Some("k".into()));
    }
    let module = "sasl.jaas.config=a.Krb5LoginModule required useTicketCache=true ticketCache=other;";
    check_errors(Role::Consumer, SASL_SSL, &[(module, "`KRB5CCNAME`")]);
}

#[test]
fn verification_is_disabled_only_explicitly() {
    for (properties, expected) in [
        ("ssl.ca.location=probe & enable.ssl.certificate.verification=", (true, true)),
        ("ssl.endpoint.identification.algorithm=", (false, true)),
        ("ssl.endpoint.identification.algorithm=none", (false, true)),
        ("enable.ssl.certificate.verification=false", (true, false)),
    ] {
        let tls = parse_consumer(&format!("security.protocol=ssl & {properties}")).tls.unwrap();
        assert_eq!((tls.verifies_hostname, tls.verifies_certificate), expected, "{properties}");
    }
}

#[test]
fn values_that_describe_this_client_are_accepted() {
    parse_consumer(
        "enable.auto.commit=false & auto.offset.reset=none & allow.auto.create.topics=false \
        & value.deserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer \
        & interceptor.classes=io.confluent.monitoring.clients.interceptor.MonitoringConsumerInterceptor",
    );
    parse_producer("transaction.two.phase.commit.enable=false & queuing.strategy=fifo");
}

#[test]
fn unknown_names_and_unsupported_settings_are_rejected() {
    let common_cases = [
        ("sasl.pasword=hunter2", "did you mean `sasl.password`"),
        ("linger.sm=hunter2", "did you mean `linger.ms`"),
        ("metrics.num.sample=hunter2", "did you mean `metrics.num.samples`"),
        ("transactional.id=hunter2", "takes its id from its checkpoint"),
        ("interceptor.classes=a.MonitoringProducerInterceptor, a.Encrypt", "does not run"),
        ("topic.blacklist=a.*", "`subscribePattern`"),
        ("ssl_key=hunter2", "C API"),
        ("config.providers=env,file & ssl.key.password=${file:hunter2}", "`kafka.ssl.key.password` has a placeholder"),
        ("ssl.engine.factory.class=my.Own", "DefaultSslEngineFactory"),
        ("ssl.sigalgs.list=RSA+SHA256", "are fixed"),
        ("ssl.keystore.type=PKCS11", "JKS, PKCS12, PEM"),
        ("ssl.ca.location=missing.pem", "`kafka.ssl.ca.location`: cannot read"),
        ("ssl.ca.pem=hunter2", "`kafka.ssl.ca.pem`"),
        ("ssl.key.location=Cargo.toml & ssl.key.pem=hunter2", "both set"),
        ("ssl.cipher.suites=!AESGCM:RC4 & ssl.protocol=TLSv1.2", "`kafka.ssl.cipher.suites`"),
        ("sasl.kerberos.keytab=k", "does not use SASL"),
        ("request.timeout.ms=-1", "non-negative number"),
        ("socket.timeout.ms=inf", "`kafka.socket.timeout.ms`"),
        ("send.buffer.bytes=-2", "at least -1"),
    ];
    let consumer_cases = [
        ("topic.auto.offset.reset=earliest", "`startingOffsets`"),
        ("auto.commit.enable=1", "`commitProgress=true`"),
        ("exclude.internal.topics=false", "`subscribe`"),
        ("isolation.level=committed", "read_committed"),
        ("fetch.max.bytes=1MB", "integer of at least 0"),
    ];
    let producer_cases = [
        ("topic.request.required.acks=0", "acknowledged every row"),
        ("transaction.two.phase.commit.enable=true", "not supported"),
        ("queuing.strategy=lifo", "in order"),
        ("compression.codec=brotli", "zstd"),
    ];
    for (role, cases) in [(Role::Consumer, &consumer_cases[..]), (Role::Producer, &producer_cases)] {
        check_errors(role, "security.protocol=SSL", &common_cases);
        check_errors(role, "security.protocol=SSL", cases);
    }
    let plaintext_cases = ["ssl.cipher.suites=ECDHE+AESGCM", "ssl.curves.list=X25519", "ssl.crl.location=Cargo.toml"];
    let plaintext_cases = plaintext_cases.map(|properties| (properties, "plaintext protocol"));
    check_errors(Role::Consumer, "security.protocol=PLAINTEXT", &plaintext_cases);
}

#[test]
fn unsupported_or_incomplete_authentication_is_rejected() {
    let cases = [
        ("sasl.mechanism=NTLM", "AWS_MSK_IAM"),
        ("sasl.mechanism=PLAIN & sasl.password=hunter2", "require `username`"),
        ("sasl.mechanism=PLAIN & sasl.jaas.config=a.ScramLoginModule required tokenauth=true;", "SCRAM-SHA-256"),
        ("sasl.mechanism=PLAIN & sasl.jaas.config=my.Own required password=hunter2;", "unsupported login module"),
        ("sasl.mechanism=PLAIN & sasl.client.callback.handler.class=my.Own", "not loaded"),
        ("sasl.mechanism=PLAIN & sasl.login.class=my.Own", "not loaded"),
        (
            "sasl.mechanism=AWS_MSK_IAM & sasl.jaas.config=a.IAMLoginModule required awsRoleSecretAccessKey=hunter2;",
            "incomplete AWS credentials",
        ),
    ];
    check_errors(Role::Consumer, SASL_SSL, &cases);
    let oauth_cases = [
        ("sasl.login.callback.handler.class=my.CustomAuthenticateCallbackHandler", "`file:` URL"),
        ("sasl.oauthbearer.assertion.private.key.pem=hunter2", "client id and secret"),
        ("sasl.oauthbearer.jwt.retriever.class=a.JwtBearerJwtRetriever", "client id and secret"),
        ("sasl.oauthbearer.grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer", "client_credentials"),
        ("sasl.oauthbearer.metadata.authentication.type=azure_imds", "client id and secret"),
        ("sasl.oauthbearer.jwt.validator.class=my.Own", "only the broker validates"),
        ("sasl.oauthbearer.extensions=hunter2", "`name=value`"),
        ("sasl.oauthbearer.config=principal=alice", "requires `kafka.sasl.oauthbearer.token.endpoint.url`"),
        ("sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1", "requires `clientId`"),
    ];
    check_errors(Role::Consumer, OAUTH, &oauth_cases);
}

#[test]
fn typed_sasl_can_be_combined_with_tls_properties() {
    let properties = "security.protocol=SASL_SSL & ssl.protocol=TLSv1.2";
    let config = apply(make_config().with_sasl(Sasl::plain("alice", "secret")), Role::Consumer, properties).unwrap();
    assert_eq!(config.sasl.unwrap().mechanism(), "PLAIN");
    assert!(config.tls.unwrap().policy.is_restricted());
}

#[test]
fn properties_that_conflict_with_typed_settings_are_rejected() {
    let config = make_config().with_tls(TlsConfig::default()).with_sasl(Sasl::plain("alice", "secret"));
    let cases = [
        ("security.protocol", "SASL_PLAINTEXT", "would disable"),
        ("security.protocol", "SSL", "would disable"),
        ("sasl.password", "hunter2", "`kafka.sasl.password` and `with_sasl`"),
        ("ssl.protocol", "TLSv1.2", "`kafka.ssl.protocol` and `with_tls`"),
    ];
    for (name, value, expected) in cases {
        let error = apply(config.clone(), Role::Consumer, &format!("{name}={value}")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected), "{error}");
    }
}
