//! The command-line arguments. The doc comments are the `--help` text.

use std::path::PathBuf;

use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use colstream_files::RowFormat;
use colstream_schema::Format;

/// Converts Pulsar and Kafka messages to Arrow columns, and back.
#[derive(Parser)]
#[command(name = "colstream", version, after_help = COMMON_OPTIONS)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) log: LogArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogArguments {
    /// Also logs debug messages.
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
    /// The format of the log on standard error.
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true, default_value = "text", global = true)]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Prints the output schema of a schema file or a topic.
    Schema(Schema),
    /// Decodes a file of messages into rows.
    Decode(Decode),
    /// Encodes a file of rows as messages.
    Encode(Encode),
    /// Lists a broker's topics, with their partition counts and sizes.
    Topics(Topics),
    /// Shows a topic's partitions, positions, times, message count, format and schema versions.
    #[command(after_help = COMMON_OPTIONS)]
    Describe(Describe),
    /// Shows how many messages a job, a consumer group or a subscription has not read.
    Lag(Lag),
    /// Reads topics and decodes their messages into rows.
    #[command(after_help = COMMON_OPTIONS)]
    Read(Read),
    /// Runs SQL on topics. A table is named like `'kafka://host:9092/topic'`.
    #[command(after_help = COMMON_OPTIONS)]
    Sql(Sql),
    /// Copies messages to another topic, with their keys, headers and times. With --checkpoint it is exactly once.
    #[command(after_help = COMMON_OPTIONS)]
    Copy(CopyTopic),
    /// Writes a file of rows to topics.
    #[command(after_help = COMMON_OPTIONS)]
    Write(Write),
    /// Deletes the Pulsar subscription of a stream, so that the broker no longer retains messages for it.
    Release(Release),
    /// Prints a shell's completion script.
    Completions(Completions),
}

impl Command {
    /// Returns true if it may run unattended for a long time.
    pub(crate) fn is_job(&self) -> bool {
        match self {
            Self::Read(Read { job, .. }) | Self::Copy(CopyTopic { job, .. }) => job.is_stream(),
            _ => false,
        }
    }
}

#[derive(Args)]
#[command(mut_arg("schema", |schema| schema.required_unless_present("url")))]
pub(crate) struct Schema {
    #[arg(help = URL)]
    pub(crate) url: Option<String>,
    /// The topic. May be repeated.
    #[arg(long, requires = "url")]
    pub(crate) topic: Vec<String>,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
    #[command(flatten)]
    pub(crate) decoding: DecodeArguments,
    /// The output format.
    #[arg(long, value_enum, ignore_case = true, default_value = "tree")]
    pub(crate) to: SchemaOutputFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum SchemaOutputFormat {
    /// A tree, as printed by Spark's `printSchema`.
    Tree,
    /// Spark's JSON representation of a schema.
    Json,
    /// An Avro schema.
    Avro,
    /// The JSON that Pulsar's admin API accepts.
    Pulsar,
}

#[derive(Args)]
pub(crate) struct Decode {
    /// An Avro container, a message file (each message prefixed with its length as a big-endian i32), JSON lines, or `-`.
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
    #[command(flatten)]
    pub(crate) decoding: DecodeArguments,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
}

#[derive(Args)]
pub(crate) struct Topics {
    #[arg(help = URL)]
    pub(crate) url: String,
    /// The output format [default: table on a terminal, and otherwise only the names].
    #[arg(long, value_enum, ignore_case = true)]
    pub(crate) to: Option<ReportFormat>,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ReportFormat {
    Table,
    Json,
}

#[derive(Args)]
pub(crate) struct Describe {
    #[arg(help = URL)]
    pub(crate) url: String,
    /// The topic. May be repeated.
    #[arg(long)]
    pub(crate) topic: Vec<String>,
    /// The output format.
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub(crate) to: ReportFormat,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
}

#[derive(Args)]
pub(crate) struct Lag {
    #[arg(help = URL)]
    pub(crate) url: String,
    /// The checkpoint of a colstream job or a Spark query, which may be running.
    #[arg(long, value_name = "DIR", required_unless_present = "group", conflicts_with_all = ["group", "topic"])]
    pub(crate) checkpoint: Option<PathBuf>,
    /// A Kafka consumer group or a Pulsar subscription. One that has Pulsar consumers needs `-o admin.url=URL`.
    #[arg(long, value_name = "NAME")]
    pub(crate) group: Option<String>,
    /// The topic of the group [default: all; on Pulsar, those of public/default]. May be repeated.
    #[arg(long)]
    pub(crate) topic: Vec<String>,
    /// The output format.
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub(crate) to: ReportFormat,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
}

#[derive(Args)]
pub(crate) struct Read {
    #[arg(help = URL)]
    pub(crate) url: String,
    #[command(flatten)]
    pub(crate) range: RangeArguments,
    /// Prints the number of rows instead of the rows.
    #[arg(long, conflicts_with_all = ["follow", "checkpoint", "to", "out"])]
    pub(crate) count: bool,
    /// Prints keys, raw values and header values as text, with `\xNN` for a byte that is not UTF-8.
    #[arg(long, conflicts_with = "checkpoint")]
    pub(crate) text: bool,
    #[command(flatten)]
    pub(crate) job: JobArguments,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
    #[command(flatten)]
    pub(crate) decoding: DecodeArguments,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
}

#[derive(Args)]
pub(crate) struct CopyTopic {
    #[arg(help = URL)]
    pub(crate) url: String,
    /// The target's URL.
    pub(crate) to_url: String,
    /// The target topic.
    #[arg(long, value_name = "TOPIC")]
    pub(crate) to_topic: String,
    /// Sets an option of the target only, such as its credentials or its registry.
    #[arg(short = 'O', long = "to-option", value_name = "NAME=VALUE")]
    pub(crate) to_pairs: Vec<String>,
    /// Reads options of the target from a Java properties file.
    #[arg(long = "to-options", value_name = "FILE")]
    pub(crate) to_properties: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) range: RangeArguments,
    #[command(flatten)]
    pub(crate) job: JobArguments,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
    #[command(flatten)]
    pub(crate) decoding: DecodeArguments,
}

#[derive(Args)]
pub(crate) struct Sql {
    /// One statement: SELECT, INSERT INTO or EXPLAIN.
    pub(crate) query: String,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
}

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell.
    pub(crate) shell: clap_complete::Shell,
}

#[derive(Args)]
pub(crate) struct RangeArguments {
    /// The topic. May be repeated.
    #[arg(long)]
    pub(crate) topic: Vec<String>,
    /// Reads only this partition. May be repeated.
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub(crate) partition: Vec<u16>,
    /// Reads only messages with this key: its text, or its JSON if it is a record.
    #[arg(long, allow_negative_numbers = true)]
    pub(crate) key: Option<String>,
    /// Starts at this Kafka offset, or at Pulsar's `ledger:entry:index`.
    #[arg(long, conflicts_with_all = ["since", "last"])]
    pub(crate) offset: Option<String>,
    /// Reads messages at or after this time: RFC 3339, a date in UTC such as 2027-01-08, or an age such as `2h`.
    #[arg(long, value_name = "TIME")]
    pub(crate) since: Option<String>,
    /// Reads messages before this time.
    #[arg(long, value_name = "TIME", conflicts_with_all = ["follow", "checkpoint"])]
    pub(crate) until: Option<String>,
    /// Starts at the last N messages, counted over all partitions.
    #[arg(long, value_name = "N", conflicts_with = "since")]
    pub(crate) last: Option<u64>,
    /// Stops after N rows.
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
}

#[derive(Args)]
#[group(id = "job", args = ["follow", "checkpoint"], multiple = true)]
pub(crate) struct JobArguments {
    /// Keeps reading as new messages arrive, and through outages.
    #[arg(long)]
    pub(crate) follow: bool,
    /// Stores the position in this directory or s3://, gs:// or az:// URL, and resumes from it. The output is then written
    /// exactly once, and --out is a directory.
    #[arg(long, value_name = "DIR")]
    pub(crate) checkpoint: Option<PathBuf>,
    /// Serves Prometheus metrics at this address, such as 127.0.0.1:9464.
    #[arg(long, value_name = "ADDRESS", requires = "job")]
    pub(crate) metrics: Option<String>,
}

#[derive(Args)]
pub(crate) struct Write {
    #[arg(help = URL)]
    pub(crate) url: String,
    /// A file of rows, or `-`.
    pub(crate) file: PathBuf,
    /// The topic.
    #[arg(long)]
    pub(crate) topic: Option<String>,
    /// Sends each row to the topic that its `__topic` or `topic` names.
    #[arg(long, conflicts_with = "topic")]
    pub(crate) topic_column: bool,
    /// The row format [default: from the file extension; arrow for `-`].
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = create_choice_parser(&RowFormat::NAMES[1..]))]
    pub(crate) from: Option<RowFormat>,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
}

#[derive(Args)]
pub(crate) struct Release {
    /// `pulsar://` or `pulsar+ssl://`, with one `host:port` or several.
    pub(crate) url: String,
    /// The checkpoint that names the subscription.
    #[arg(long, value_name = "DIR", required_unless_present = "topic", conflicts_with_all = ["topic", "subscription"])]
    pub(crate) checkpoint: Option<PathBuf>,
    /// The topic. Without --subscription, lists the subscriptions of colstream's streams (requires the option `admin.url`).
    #[arg(long)]
    pub(crate) topic: Option<String>,
    /// The subscription to delete.
    #[arg(long, value_name = "NAME")]
    pub(crate) subscription: Option<String>,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
}

#[derive(Args)]
pub(crate) struct OutputArguments {
    /// The row format [default: from the extension of --out; table for `-`].
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = create_choice_parser(&RowFormat::NAMES))]
    pub(crate) to: Option<RowFormat>,
    /// The output file or s3://, gs:// or az:// URL, or `-` for standard output.
    #[arg(long, value_name = "FILE", default_value = "-")]
    pub(crate) out: PathBuf,
}

#[derive(Args)]
pub(crate) struct Encode {
    /// A file of rows, or `-`.
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) common: SchemaArguments,
    /// Saves the schema derived from the rows to this file.
    #[arg(long, value_name = "FILE", conflicts_with = "schema")]
    pub(crate) schema_out: Option<PathBuf>,
    /// The schema id for the Confluent wire format, unless --schema ID=FILE specifies it.
    #[arg(long, value_name = "ID")]
    pub(crate) schema_id: Option<u32>,
    /// The row format [default: from the file extension; arrow for `-`].
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = create_choice_parser(&RowFormat::NAMES[1..]))]
    pub(crate) from: Option<RowFormat>,
    /// The output file, or `-` for standard output.
    #[arg(long, value_name = "FILE")]
    pub(crate) out: PathBuf,
}

#[derive(Args)]
pub(crate) struct SchemaArguments {
    /// An Avro schema or IDL file, a JSON Schema, a .proto, a descriptor set, or the JSON of Pulsar's admin API. May be repeated, once per version or event type.
    #[arg(long, value_name = "[ID=]FILE")]
    pub(crate) schema: Vec<PathBuf>,
    /// The message format [default: detected from the schema].
    #[arg(long, ignore_case = true, value_parser = create_choice_parser(&FORMATS))]
    pub(crate) format: Option<Format>,
    /// The only event type to read or write: a record name, a JSON Schema title or a Protobuf message type.
    #[arg(long, value_name = "NAME")]
    pub(crate) message: Option<String>,
    /// A directory to search for .proto imports, Avro types and $ref targets. May be repeated.
    #[arg(short = 'I', long, value_name = "DIR")]
    pub(crate) include: Vec<PathBuf>,
    /// The framing of each message [default: bare]. One of bare, confluent, single-object; for reading also connect, apicurio,
    /// glue, azure, avro-container, length-prefixed, varint-prefixed, gzip, zlib, zstd, lz4, snappy, or a list of
    /// layers such as gzip,confluent.
    #[arg(long)]
    pub(crate) framing: Option<String>,
    #[command(flatten)]
    pub(crate) settings: OptionArguments,
}

#[derive(Args)]
pub(crate) struct OptionArguments {
    /// Sets an option.
    #[arg(short = 'o', long = "option", value_name = "NAME=VALUE")]
    pub(crate) pairs: Vec<String>,
    /// Reads options from a Java properties file, such as a Kafka client's client.properties.
    #[arg(long = "options", value_name = "FILE")]
    pub(crate) properties: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct DecodeArguments {
    /// The reader schema, which determines the output columns and their types: a file, a version or `latest`.
    #[arg(long, value_name = "FILE")]
    pub(crate) reader_schema: Option<PathBuf>,
    /// The columns to decode, such as `id,customer.email` [default: all].
    #[arg(long, value_name = "LIST")]
    pub(crate) columns: Option<String>,
    /// How to handle a malformed message [default: FAILFAST].
    #[arg(long, ignore_case = true, value_parser = ["FAILFAST", "PERMISSIVE", "DROPMALFORMED"])]
    pub(crate) mode: Option<String>,
}

const URL: &str = "`kafka://`, `pulsar://` or `pulsar+ssl://`, with one `host:port` or several";

const COMMON_OPTIONS: &str = "Common options, which are set with -o NAME=VALUE (the manual lists all):
  schema.registry.url=URL  Decodes and encodes Kafka messages with this schema registry
  maxClockSkew=10m         How far times may be out of order. With it, a read by time seeks instead of scanning the topic
  layout=flat              Makes the fields of a Kafka value the columns
  valueFormat=FORMAT       json, string or raw, for values without a schema
  deadLetterTopic=TOPIC    Receives malformed messages, so that the read continues";

const FORMATS: [(&str, Format); 3] = [("avro", Format::Avro), ("json", Format::Json), ("protobuf", Format::Protobuf)];

fn create_choice_parser<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    let find = |value: String| {
        choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&value))
            .map(|&(_, choice)| choice)
            .ok_or("invalid value")
    };
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(find)
}
