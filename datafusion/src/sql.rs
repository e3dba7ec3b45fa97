//! SQL whose tables are named by URLs, such as `'kafka://localhost:9092/orders'`.

use std::sync::Arc;

use colstream::{parse_broker_kind, retain_options_for_broker, schema::Options};
use datafusion::{
    common::{TableReference, plan_err},
    datasource::DefaultTableSource,
    error::Result,
    logical_expr::{LogicalPlanBuilder, dml::InsertOp},
    prelude::{DataFrame, SessionConfig, SessionContext},
    sql::{
        parser::Statement,
        planner::object_name_to_table_reference,
        sqlparser::ast::{self, SetExpr, TableObject},
    },
};

use crate::{TopicProvider, provider::create_sink_builder};

/// Returns a context in which unquoted names keep their case, as fields in schemas do.
pub fn create_context() -> SessionContext {
    SessionContext::new_with_config(
        SessionConfig::new().set_bool("datafusion.sql_parser.enable_ident_normalization", false),
    )
}

/// Opens the topics that `sql` names, with `options`, and plans it.
///
/// `INSERT INTO topic SELECT` without a column list matches columns by name, and the topic need not have a schema yet.
pub async fn plan_sql(context: &SessionContext, sql: &str, options: &Options) -> Result<DataFrame> {
    let state = context.state();
    let mut statement = state.sql_to_statement(sql, &state.config().options().sql_parser.dialect)?;
    let mut references = state.resolve_table_references(&statement)?;
    let kinds: Vec<_> = references.iter().filter_map(|reference| parse_broker_kind(reference.table())).collect();
    let parse_table = |reference: &TableReference| -> Result<Option<(String, Options)>> {
        let Some(kind) = parse_broker_kind(reference.table()) else { return Ok(None) };
        let parts =
            reference.table().split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split_once('/')?)));
        let Some((scheme, (hosts, topic))) = parts else {
            return plan_err!("a table is named like 'kafka://host:9092/topic', with its topic");
        };
        let mut options = options.clone();
        if kinds.iter().any(|&other| other != kind) {
            retain_options_for_broker(&mut options, kind);
        }
        options.set("topic", topic);
        Ok(Some((format!("{scheme}://{hosts}"), options)))
    };
    let mut target = None;
    if let Some((reference, query)) = split_insert(&statement)?
        && let Some((url, options)) = parse_table(&reference)?
    {
        target = Some((reference, create_sink_builder(&url, options)?));
        statement = query;
        references = state.resolve_table_references(&statement)?;
    }
    for reference in references {
        if let Some((url, options)) = parse_table(&reference)? {
            let provider = TopicProvider::open(&url, options).await?;
            context.deregister_table(reference.clone())?;
            context.register_table(reference, Arc::new(provider))?;
        }
    }
    let mut plan = state.statement_to_plan(statement).await?;
    if let Some((reference, sink)) = target {
        let provider = TopicProvider::from_sink(sink, plan.schema().inner().clone());
        let table = Arc::new(DefaultTableSource::new(Arc::new(provider)));
        plan = LogicalPlanBuilder::insert_into(plan, reference, table, InsertOp::Append)?.build()?;
    }
    context.execute_logical_plan(plan).await
}

/// Returns the table and the query of a plain `INSERT INTO table SELECT`.
fn split_insert(statement: &Statement) -> Result<Option<(TableReference, Statement)>> {
    if let Statement::Statement(statement) = statement
        && let ast::Statement::Insert(insert) = &**statement
        && let (TableObject::TableName(name), Some(query)) = (&insert.table, &insert.source)
        && insert.columns.is_empty()
        && !matches!(*query.body, SetExpr::Values(_))
        // DataFusion rejects or applies every other clause.
        && statement.to_string() == format!("INSERT INTO {name} {query}")
    {
        let query = Statement::Statement(ast::Statement::Query(query.clone()).into());
        return Ok(Some((object_name_to_table_reference(name.clone(), false)?, query)));
    }
    Ok(None)
}
