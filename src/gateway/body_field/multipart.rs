//! `multipart/form-data`, as browsers and HTTP libraries write it.
//!
//! A general parser would accept forms that origins read in different ways, such as one with two
//! boundaries, an encoded part or an escaped name. This one accepts only what all read alike.

/// Each field's name and value. `None` for anything unusual.
pub fn fields<'a>(body: &'a str, content_type: &str) -> Option<Vec<(&'a str, &'a str)>> {
    let delimiter = ["--", boundary(content_type)?].concat();
    let parts: Vec<&str> = body.split(&delimiter).collect();
    let ["", parts @ .., "--" | "--\r\n"] = &*parts else { return None };
    parts.iter().map(|part| field(part.strip_prefix("\r\n")?.strip_suffix("\r\n")?)).collect()
}

fn boundary(content_type: &str) -> Option<&str> {
    let mut parameters =
        content_type.split(';').skip(1).filter(|text| parameter(text, "charset").is_none());
    parameter(parameters.next()?, "boundary").filter(|_| parameters.next().is_none())
}

fn field(part: &str) -> Option<(&str, &str)> {
    let (head, value) = part.split_once("\r\n\r\n")?;
    let mut names = Vec::new();
    for line in head.split("\r\n") {
        let (header, text) = line.split_once(':').filter(|_| !line.contains(['\r', '\n']))?;
        let text_is = |allowed: &[&str]| allowed.contains(&&*text.trim().to_ascii_lowercase());
        match &*header.to_ascii_lowercase() {
            "content-disposition" => names.push(name(text)?),
            "content-type" if super::has_plain_charset(text) => {}
            "content-transfer-encoding" if text_is(&["7bit", "8bit", "binary"]) => {}
            "content-length" => {}
            _ => return None,
        }
    }
    let [name] = *names else { return None };
    Some((name, value))
}

/// From `form-data; name="a"`, perhaps followed by a file's name.
fn name(disposition: &str) -> Option<&str> {
    let mut parameters = disposition.trim().strip_prefix("form-data;")?.split(';');
    let name = parameter(parameters.next()?, "name")?;
    // A file's name may hold a semicolon, but nothing after it that looks like a parameter.
    let is_file_name =
        |text: &str| text.trim_start().starts_with("filename") || !text.contains('=');
    (parameters.all(is_file_name) && !name.contains('%')).then_some(name)
}

/// The value in `name=value` or `name="value"`, unless it holds anything that needs escaping.
fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (key, value) = text.trim().split_once('=')?;
    let value = match value.strip_prefix('"') {
        Some(quoted) => quoted.strip_suffix('"')?,
        None => Some(value).filter(|value| !value.contains([' ', '\t']))?,
    };
    let is_plain = !value.is_empty() && !value.contains(['"', '\\', ',']);
    (key.eq_ignore_ascii_case(name) && is_plain).then_some(value)
}
