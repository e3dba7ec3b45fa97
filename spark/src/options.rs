//! Selects the options of a read or a write from those that Spark passes to a data source.

use colstream::{Operation, retain_options_for_operation};
use colstream_schema::Options;

/// Spark's own, which it passes on with the user's.
const SPARK_OPTIONS: &str = "checkpointLocation queryName";
/// Spark's catalog stores each of a table's `OPTIONS` under this prefix, among properties such as `provider` and `owner`.
const TABLE_OPTION_PREFIX: &str = "option.";

/// Returns the options for `operation`. `properties` are those of a `DataFrame` reader or writer, or of a catalog table.
pub fn select_options(properties: impl IntoIterator<Item = (String, String)>, operation: Operation) -> Options {
    let mut options = Options::from_iter(properties);
    if options.has("provider") {
        options = options.take_prefixed(TABLE_OPTION_PREFIX).into_iter().collect();
        if operation == Operation::Write
            && !options.has("topic")
            && let Some(topic) = options.take("subscribe").filter(|topics| !topics.contains(','))
        {
            options.set("topic", topic);
        }
        retain_options_for_operation(&mut options, operation);
    }
    options.take_matching(SPARK_OPTIONS);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(properties: &[(&str, &str)], operation: Operation) -> Vec<String> {
        let properties = properties.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        select_options(properties, operation).into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn a_data_frame_keeps_every_option_that_is_not_sparks() {
        let properties = [("checkpointlocation", "c"), ("queryName", "q"), ("subscribe", "a"), ("misspelled", "1")];
        assert_eq!(select(&properties, Operation::Write), ["subscribe=a", "misspelled=1"]);
    }

    #[test]
    fn a_catalog_table_has_the_options_of_both_operations() {
        let properties = [
            ("provider", "kafka"),
            ("owner", "root"),
            ("path", "file:/warehouse/t"),
            ("subscribe", "a"),
            ("option.subscribe", "a"),
            ("option.startingOffsets", "earliest"),
            ("option.schemaEvolution", "true"),
        ];
        assert_eq!(select(&properties, Operation::Read), ["startingoffsets=earliest", "subscribe=a"]);
        assert_eq!(select(&properties, Operation::Write), ["schemaevolution=true", "topic=a"]);
    }
}
