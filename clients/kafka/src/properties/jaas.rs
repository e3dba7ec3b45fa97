//! Parses `sasl.jaas.config`: `LoginModule required name="value" ... ;`.

use std::collections::BTreeMap;

use super::values::remove_package;
use crate::{Result, error::fail};

const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub(super) type Settings = BTreeMap<String, String>;

pub(super) struct LoginModule {
    /// The class name without its package.
    pub(super) class_name: String,
    pub(super) settings: Settings,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    Semicolon,
}

/// No error quotes `config`, since it contains a password.
pub(super) fn parse(config: &str) -> Result<LoginModule> {
    let Some(module) = tokenize(config).and_then(|tokens| parse_tokens(&tokens)) else {
        fail!(
            Config,
            "`kafka.sasl.jaas.config` must be one module, as in `...PlainLoginModule required username=\"NAME\" password=\"SECRET\";`"
        );
    };
    Ok(module)
}

fn parse_tokens(tokens: &[Token]) -> Option<LoginModule> {
    use Token::{Equals, Semicolon, Word};
    let [Word(class), Word(flag), rest @ ..] = tokens.strip_suffix(&[Semicolon]).unwrap_or(tokens) else { return None };
    if !CONTROL_FLAGS.iter().any(|expected| flag.eq_ignore_ascii_case(expected)) {
        return None;
    }
    let mut settings = BTreeMap::new();
    for setting in rest.chunks(3) {
        let [Word(name), Equals, Word(value)] = setting else { return None };
        settings.insert(name.clone(), value.clone());
    }
    Some(LoginModule { class_name: remove_package(class).to_owned(), settings })
}

/// Returns `None` for an unterminated string.
fn tokenize(config: &str) -> Option<Vec<Token>> {
    let mut characters = config.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = characters.next() {
        let mut word = String::new();
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => {
                loop {
                    match characters.next()? {
                        character if character == first => break,
                        '\\' => word.push(match characters.next()? {
                            'n' => '\n',
                            'r' => '\r',
                            't' => '\t',
                            other => other,
                        }),
                        character => word.push(character),
                    }
                }
                tokens.push(Token::Word(word));
            }
            _ if first.is_whitespace() => {}
            _ => {
                word.push(first);
                while let Some(next) = characters.next_if(|next| !next.is_whitespace() && !"=;\"'".contains(*next)) {
                    word.push(next);
                }
                tokens.push(Token::Word(word));
            }
        }
    }
    Some(tokens)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn quotes_escapes_and_shaded_classes_are_parsed() {
        let module = parse(
            "kafkashaded.org.PlainLoginModule\n REQUIRED username='a b' password = \"p;\\\"=\\\\\" useKeyTab=true ;",
        )
        .unwrap();
        assert_eq!(module.class_name, "PlainLoginModule");
        assert_eq!(module.settings.into_values().collect::<Vec<_>>(), ["p;\"=\\", "true", "a b"]);
    }

    #[test]
    fn a_malformed_config_is_rejected_without_its_password() {
        for config in [
            "M required password=\"hunter2",
            "M password=hunter2;",
            "M required hunter2;",
            "A required; B required password=hunter2;",
            "",
        ] {
            let error = parse(config).err().unwrap().to_string();
            assert!(error.contains("must be one module") && !error.contains("hunter2"), "{config}");
        }
    }
}
