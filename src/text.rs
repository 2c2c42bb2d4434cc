//! Helpers for text that users write: parsing TOML, and redacting passwords.

use std::sync::LazyLock;

use regex::Regex;

/// The number of the line that holds the byte at `offset`, counting from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// Parses TOML. The error is a one-line message that starts with the line number.
pub fn toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        format!("line {}: {}", line_at(text, error.span().map_or(0, |span| span.start)), error.message())
    })
}

/// Redacts `user:password@` from every URL, and the value of `user-pw=`, `password=` and the like.
pub fn redact_passwords(text: &str) -> String {
    static URL_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(["'][\w+]+://)[^"']*@|([\w+]+:?//)\S*@|[^\s/:]+:[^\s/]*@"#).expect("the pattern is valid")
    });
    static SECRET_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?i)((?:-pw|pwd|pass|passwd|password|passphrase|token|secret)\s*=)\s*(?:"(?:\\.|[^"])*"|'[^']*'|\S+)"#,
        )
        .expect("the pattern is valid")
    });
    let text = URL_CREDENTIALS.replace_all(text, "$1$2");
    SECRET_VALUE.replace_all(&text, "$1…").into()
}
