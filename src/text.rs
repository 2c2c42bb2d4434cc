//! Text files that users write.

/// Reads TOML. The error is one line, and names the line of the file.
pub fn toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
        format!("line {}: {}", line + 1, error.message())
    })
}
