//! A total as a small picture.

pub const MAX_LABEL_CHARS: usize = 64;

pub fn svg(label: &str, total: i64) -> String {
    let value = with_commas(total);
    let (left, right) = (width(label), width(&value));
    let (whole, label_at, value_at) = (left + right, left / 2, left + right / 2);
    let (label, corner) = (escape(label), whole - 3);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{whole}\" height=\"20\" role=\"img\">\
         <title>{label}: {total}</title>\
         <rect width=\"{whole}\" height=\"20\" rx=\"3\" fill=\"#555\"/>\
         <path d=\"M{left} 0H{corner}a3 3 0 0 1 3 3v14a3 3 0 0 1-3 3H{left}z\" fill=\"#0b6e99\"/>\
         <g fill=\"#fff\" font-family=\"Verdana,DejaVu Sans,sans-serif\" font-size=\"11\" \
         text-anchor=\"middle\"><text x=\"{label_at}\" y=\"14\">{label}</text>\
         <text x=\"{value_at}\" y=\"14\">{value}</text></g></svg>"
    )
}

/// An estimate in pixels, with padding, since the viewer chooses the font.
fn width(text: &str) -> usize {
    let of = |char: char| match char {
        'i' | 'j' | 'l' | ',' | '.' | ' ' => 4,
        'm' | 'w' | 'M' | 'W' | '\u{2e80}'.. => 11,
        _ => 7,
    };
    12 + text.chars().map(of).sum::<usize>()
}

fn with_commas(total: i64) -> String {
    let digits = total.unsigned_abs().to_string();
    let mut text = String::from(if total < 0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

fn escape(text: &str) -> String {
    // XML has no way to write these.
    let is_forbidden = |char: char| char.is_control() || matches!(char, '\u{fffe}' | '\u{ffff}');
    text.replace(is_forbidden, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
