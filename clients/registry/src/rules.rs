//! Confluent's data contract rules. Clients run them, not the registry, and colstream runs none.
//!
//! So an operation that an enabled rule would change is rejected, unless the configuration ignores that rule.

use std::fmt;

use serde::Deserialize;

use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RuleSet {
    migration_rules: Option<Vec<Rule>>,
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
    /// `ALL`, `CLIENT`, `GATEWAY`, `SERVER` or `NONE`.
    enable_at: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Rule {
    name: String,
    /// `TRANSFORM` or `CONDITION`.
    kind: Option<String>,
    mode: Option<String>,
    #[serde(rename = "type")]
    executor: Option<String>,
    disabled: Option<bool>,
}

/// The rule sets that the registry merges into each new version of a subject.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RuleConfig {
    pub(crate) default_rule_set: Option<RuleSet>,
    pub(crate) override_rule_set: Option<RuleSet>,
}

/// The names of the rules that do not block an operation.
#[derive(Debug)]
pub(crate) struct IgnoredRules(pub(crate) Vec<String>);

impl IgnoredRules {
    pub(crate) fn contains(&self, rule: &Rule) -> bool {
        self.0.contains(&rule.name)
    }

    /// Returns an error that describes `operation` and the `rules` that are not ignored, if there are any.
    pub(crate) fn check<'a>(
        &self,
        operation: impl fmt::Display,
        rules: impl IntoIterator<Item = &'a Rule>,
    ) -> Result<()> {
        let mut names = self.0.clone();
        let mut descriptions = Vec::new();
        for rule in rules {
            if !names.contains(&rule.name) {
                names.push(rule.name.clone());
                descriptions.push(rule.to_string());
            }
        }
        if descriptions.is_empty() {
            return Ok(());
        }
        let message = format!("{operation} requires {}, which colstream does not run", descriptions.join(" and "));
        Err(Error::new(ErrorKind::UnsupportedRule, message).with_rule_names(names))
    }
}

impl RuleSet {
    fn select<'a>(&self, rules: Option<&'a [Rule]>, modes: &[&str]) -> Vec<&'a Rule> {
        if matches!(self.enable_at.as_deref(), Some("GATEWAY" | "SERVER" | "NONE")) {
            return Vec::new();
        }
        // A rule that has no mode is assumed to apply.
        let has_mode = |rule: &Rule| {
            rule.mode.as_ref().is_none_or(|mode| modes.iter().any(|other| other.eq_ignore_ascii_case(mode)))
        };
        rules.into_iter().flatten().filter(|rule| rule.disabled != Some(true) && has_mode(rule)).collect()
    }

    pub(crate) fn select_write_rules(&self) -> Vec<&Rule> {
        let modes = ["WRITE", "WRITEREAD"];
        [self.select(self.domain_rules.as_deref(), &modes), self.select(self.encoding_rules.as_deref(), &modes)]
            .concat()
    }

    /// Returns the rules that change a message when it is read. A condition changes no value.
    pub(crate) fn select_read_transforms(&self) -> Vec<&Rule> {
        let modes = ["READ", "WRITEREAD"];
        let mut rules = self.select(self.domain_rules.as_deref(), &modes);
        rules.extend(self.select(self.encoding_rules.as_deref(), &modes));
        rules.retain(|rule| rule.kind.as_deref() != Some("CONDITION"));
        rules
    }

    /// Returns the rules that convert the messages of the previous version to this one.
    pub(crate) fn select_upgrades(&self) -> Vec<&Rule> {
        self.select(self.migration_rules.as_deref(), &["UPGRADE", "UPDOWN"])
    }

    /// Returns the migration rules of both directions.
    pub(crate) fn select_migrations(&self) -> Vec<&Rule> {
        self.select(self.migration_rules.as_deref(), &["UPGRADE", "DOWNGRADE", "UPDOWN"])
    }

    /// Adds the domain and encoding rules of `other`, each of which replaces a rule with the same name.
    fn merge(&mut self, other: &Self) {
        for (rules, added) in
            [(&mut self.domain_rules, &other.domain_rules), (&mut self.encoding_rules, &other.encoding_rules)]
        {
            let rules = rules.get_or_insert_default();
            for rule in added.iter().flatten() {
                rules.retain(|existing| existing.name != rule.name);
                rules.push(rule.clone());
            }
        }
        if other.enable_at.is_some() {
            self.enable_at.clone_from(&other.enable_at);
        }
    }
}

impl RuleConfig {
    /// Returns the default rules, overridden by a version's `rules`, overridden by the override rules.
    pub(crate) fn apply_to(&self, rules: Option<&RuleSet>) -> RuleSet {
        let mut merged = RuleSet::default();
        for rule_set in [self.default_rule_set.as_ref(), rules, self.override_rule_set.as_ref()].into_iter().flatten() {
            merged.merge(rule_set);
        }
        merged
    }
}

impl Rule {
    /// Returns true if the rule encrypts single fields, which leaves the message valid under its schema.
    pub(crate) fn is_field_encryption(&self) -> bool {
        self.executor.as_ref().is_some_and(|executor| executor.eq_ignore_ascii_case("ENCRYPT"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule `{}`", self.name)?;
        match (&self.executor, &self.mode) {
            (Some(executor), Some(mode)) => write!(f, " ({executor}, {mode})"),
            _ => Ok(()),
        }
    }
}
